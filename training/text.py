"""A run's languages, tokenizers and word vectors, from its recipe and the training split."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import torch
from rich.console import Console
from torch.nn import functional as F

from reelcap.datasets.pretrained_tokenizer import PretrainedTokenizer
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.tokenizer import END, UNKNOWN, Style, Tokenizer, Unit
from reelcap.datasets.word_vectors import read_word_vectors
from reelcap.errors import ReelcapError
from reelcap.eval.tokenize import is_scored_by_character, primary_language
from reelcap.files import write_file
from reelcap.languages import canonical_lang
from reelcap.models.encoders.text_tower import embed_words
from reelcap.models.interface import Visuals
from reelcap.models.layers import masked_mean
from reelcap.models.word_prior import WordPrior
from reelcap.models.words import WordLayer
from reelcap.storage import Location, locate
from reelcap.training.corpus import stored_items
from reelcap.training.language import language_source
from reelcap.training.model_folder import PRETRAINED_TOKENIZER, SOURCE_TOKENIZER, TOKENIZER, Model, ModelCard, read_card
from reelcap.training.recipe import DataConfig, Recipe

_CAPTIONS_FOR_STATISTICS = 5000


def choose_languages(recipe: Recipe, shards: ShardFolder) -> tuple[str, str | None]:
    """The language to write, and the one to translate from."""
    lang, source_lang = (name and canonical_lang(name) for name in (recipe.data.lang, recipe.data.source_lang))
    if recipe.start_from and not (lang or source_lang):
        before = read_card(locate(recipe.start_from))
        if {before.lang, before.source_lang or before.lang} <= shards.manifest.tokenizers.keys():
            lang, source_lang = before.lang, before.source_lang
    if recipe.translates:
        return _language_pair(shards, lang, source_lang)
    languages = list(shards.manifest.tokenizers)
    if not languages:
        raise ReelcapError(f"{shards.path} has no training captions")
    lang = lang or (languages[0] if len(languages) == 1 else "en")
    if lang not in languages:
        raise ReelcapError(
            f"{shards.path} has no training captions in {lang}: set data.lang to {' or '.join(languages)}"
        )
    return lang, None


def _language_pair(shards: ShardFolder, lang: str | None, source_lang: str | None) -> tuple[str, str]:
    """Of the directions that the pairs allow, the only one that fits, or else the only one from English."""
    held = {tuple(pair) for clip in shards.clips("train") for pair in clip.pairs}
    known = sorted({(source, target) for pair in held for source in pair for target in pair if source != target})
    if not known:
        raise ReelcapError(f"{shards.path} has no training pairs to translate: its annotations give captions alone")
    fitting = [(source, target) for source, target in known if source_lang in (None, source) and lang in (None, target)]
    if len(fitting) > 1:
        fitting = [pair for pair in fitting if pair[0] == "en"]
    if len(fitting) != 1:
        directions = ", ".join(" to ".join(pair) for pair in known)
        raise ReelcapError(f"set data.source_lang and data.lang to a direction that {shards.path} has: {directions}")
    return fitting[0][1], fitting[0][0]


def text_style(data: DataConfig, lang: str, translation: bool = False) -> Style:
    """A translation keeps its case and punctuation, except by word, where "dog." would be a word of its own."""
    if translation and data.tokenizer != "word":
        return "verbatim"
    if data.tokenizer == "word":
        return "chinese_words" if primary_language(lang) == "zh" else "plain"
    return "unspaced" if data.tokenizer != "shards" and is_scored_by_character(lang) else "plain"


def source_style(data: DataConfig, lang: str) -> Style:
    """A source never has the shards' tokenizer, so its style is that of a new one."""
    return text_style(data.model_copy(update={"tokenizer": "subword"}) if data.tokenizer == "shards" else data, lang)


def write_tokenizers(
    data: DataConfig, card: ModelCard, shards: ShardFolder, out: Location, start: Location | None = None
) -> None:
    """The model in `start` passes on its own, for each language that stays."""
    if card.language:
        write_file(out / PRETRAINED_TOKENIZER, language_source(card, start)[1])
        return
    before = read_card(start) if start else None
    stays = (
        {TOKENIZER: before.lang == card.lang, SOURCE_TOKENIZER: before.source_lang == card.source_lang}
        if before
        else {}
    )
    if data.tokenizer == "shards" and not card.source_lang and not stays.get(TOKENIZER):
        shards.tokenizer(card.lang).save(out / TOKENIZER)
        return
    unit: Unit = "subword" if data.tokenizer == "shards" else data.tokenizer
    items = [item for item, _ in stored_items(shards, "train", card.lang, card.source_lang)]
    sides = {TOKENIZER: ([text for item in items for text in item.references], card.style)}
    if card.source_lang:
        sides[SOURCE_TOKENIZER] = [item.source for item in items], card.source_style
    for name, (texts, style) in sides.items():
        if start and stays[name]:
            tokenizer = Tokenizer.load(start / name, style).extended(texts, data.min_count)
        else:
            tokenizer = Tokenizer.train(texts, unit, min_count=data.min_count, most=data.max_vocabulary, style=style)
        tokenizer.save(out / name)


def untrained_shares(card: ModelCard, shards: ShardFolder, out: Location) -> tuple[float, float]:
    """What the loss leaves out: the shares of the training text that is unknown, and of references that are cut."""
    tokenizer, _ = card.tokenizers(out)
    references = (item.references for item, _ in stored_items(shards, "train", card.lang, card.source_lang))
    texts = list(islice(chain.from_iterable(references), _CAPTIONS_FOR_STATISTICS))
    rows = [tokenizer.encode(text, card.max_tokens) for text in texts]
    cut = sum(row[-1] != END for row in rows) / max(1, len(rows))
    if isinstance(tokenizer, PretrainedTokenizer):
        return tokenizer.unspelt_share(texts), cut
    tokens = [token for row in rows for token in row if token != END]
    return tokens.count(UNKNOWN) / max(1, len(tokens)), cut


@torch.no_grad()
def fit_word_prior(model: Model, name: str, batches: Iterable[Visuals], console: Console) -> None:
    """From the text tower of `name`, and training clips. Special tokens are like no clip."""
    network, words = model.network, [model.tokenizer.piece(token) for token in range(END + 1, len(model.tokenizer))]
    vectors = embed_words(name, words, model.card.visual.streams["appearance"], console)
    clips = torch.cat([masked_mean(of.streams["features"], of.mask) for of in map(network.prepare, batches)])
    prior = next(module for module in network.modules() if isinstance(module, WordPrior))
    prior.fit(F.pad(vectors, (0, 0, END + 1, 0)), network.standardise.spread, clips)


@torch.no_grad()
def load_word_vectors(model: Model, path: Path) -> None:
    """Words that the file has start from its vectors, scaled as a whole to the size of the random ones."""
    layer = next(module for module in model.network.modules() if isinstance(module, WordLayer))
    numbers = {model.tokenizer.piece(token): token for token in range(END + 1, len(model.tokenizer))}
    found = read_word_vectors(path, numbers, layer.embedding.shape[1])
    vectors = torch.stack([torch.from_numpy(vector) for vector in found.values()])
    scale = (layer.embedding.square().mean() / vectors.square().mean().clamp(min=1e-12)).sqrt()
    layer.embedding[[numbers[word] for word in found]] = vectors * scale
