"""A run's languages, tokenizers and word vectors, from its recipe and the training split."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from rich.console import Console
from torch.nn import functional as F

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location, locate
from reelcap.base.text import canonical_lang, language_tag, match_language, primary_language, same_language
from reelcap.base.text.normalisation import Style
from reelcap.base.text.scripts import is_scored_by_character, scored_language
from reelcap.base.text.tokenizer import END, Tokenizer, Unit
from reelcap.datasets.examples import stored_items
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import (
    PRETRAINED_TOKENIZER,
    SOURCE_TOKENIZER,
    TOKENIZER,
    Model,
    ModelCard,
    read_card,
)
from reelcap.models.captioner.base import Visuals
from reelcap.models.encoders.text_tower import embed_words
from reelcap.models.layers.common import masked_mean
from reelcap.models.layers.word_prior import WordPrior
from reelcap.models.layers.word_vectors import read_word_vectors
from reelcap.models.layers.words import WordLayer
from reelcap.models.pretrained.tokenizer import PretrainedTokenizer
from reelcap.training.config.recipe import DataConfig, Recipe
from reelcap.training.finetuning import starting_folder
from reelcap.training.language import language_source


class TrainingText(NamedTuple):
    targets: list[str]  # captions, or translations
    sources: list[str]  # what those translate, if they do


def training_text(shards: ShardFolder, lang: str, source_lang: str | None) -> TrainingText:
    items = [item for item, _ in stored_items(shards, "train", lang, source_lang)]
    sources = [item.source for item in items] if source_lang else []
    return TrainingText([text for item in items for text in item.references], sources)


def choose_languages(recipe: Recipe, shards: ShardFolder) -> tuple[str, str | None]:
    """The language to write, and the one to translate from, as the shards spell them."""
    lang, source_lang, languages = recipe.data.lang, recipe.data.source_lang, list(shards.manifest.tokenizers)
    for name in filter(None, (lang, source_lang)):
        canonical_lang(name)
    if recipe.start_from and not (lang or source_lang):
        before = read_card(locate(recipe.start_from))
        if all(match_language(name, languages) for name in (before.lang, before.source_lang or before.lang)):
            lang, source_lang = before.lang, before.source_lang
    if recipe.translates:
        return _language_pair(shards, lang, source_lang)
    if not languages:
        raise ReelcapError(f"{shards.path} has no training captions")
    lang = lang or (languages[0] if len(languages) == 1 else "en")
    if (held := match_language(lang, languages)) is None:
        raise ReelcapError(
            f"{shards.path} has no training captions in {language_tag(lang)}: set data.lang to {' or '.join(languages)}"
        )
    return held, None


def _language_pair(shards: ShardFolder, lang: str | None, source_lang: str | None) -> tuple[str, str]:
    """Of the directions that the pairs allow, the only one that fits, or else the only one from English."""
    held = {tuple(pair) for clip in shards.clips("train") for pair in clip.pairs}
    known = sorted({(source, target) for pair in held for source in pair for target in pair if source != target})
    if not known:
        raise ReelcapError(f"{shards.path} has no training pairs to translate: its annotations give captions alone")
    names = {source for source, _ in known}
    lang, source_lang = (name and (match_language(name, names) or name) for name in (lang, source_lang))
    fitting = [(source, target) for source, target in known if source_lang in (None, source) and lang in (None, target)]
    if len(fitting) > 1:
        english = match_language("en", names)
        fitting = [pair for pair in fitting if pair[0] == english]
    if len(fitting) != 1:
        directions = ", ".join(" to ".join(pair) for pair in known)
        raise ReelcapError(f"set data.source_lang and data.lang to a direction that {shards.path} has: {directions}")
    return fitting[0][1], fitting[0][0]


def check_spellings(shards: ShardFolder, *languages: str | None) -> None:
    """Raise if the shards hold one of `languages` under two names, as format 1 could: a run would read only one."""
    for tag in map(language_tag, filter(None, languages)):
        if len(names := [name for name in shards.manifest.tokenizers if language_tag(name) == tag]) > 1:
            raise ReelcapError(
                f"{shards.path} holds {' and '.join(names)} as separate languages: "
                "run `reelcap shards build` again with another --out, which joins them"
            )


def choose_styles(recipe: Recipe, lang: str, source_lang: str | None, text: TrainingText) -> tuple[Style, Style]:
    """For the language that is written, and for any that is translated from.

    A pretrained tokenizer gets the text as written. So does a translation, except by word, where "dog." would be a
    word of its own.
    """
    if recipe.model.language_model:
        return "verbatim", "verbatim"
    start, unit, styles = starting_folder(recipe), recipe.data.tokenizer, list[Style]()
    for file, name, texts in ((TOKENIZER, lang, text.targets), (SOURCE_TOKENIZER, source_lang, text.sources)):
        real = scored_language(name or "en", texts)
        # The shards' tokenizer has seen the captions' own spaces.
        by_word, keeps_spaces = unit == "word", unit == "shards" and not source_lang
        if start and _stays(start, file, name):
            by_word = Tokenizer.load(start / file).is_by_word
            keeps_spaces = not source_lang and read_card(start).style in ("lower", "plain")
        if by_word:
            styles.append("jieba_words" if primary_language(real) == "zh" else "words")
        elif source_lang and file == TOKENIZER:
            styles.append("verbatim")
        else:
            styles.append("characters" if is_scored_by_character(real) and not keeps_spaces else "lower")
    return styles[0], styles[1]


def _stays(start: Location, file: str, lang: str | None) -> bool:
    """Whether the model in `start` has a tokenizer of this name for this language."""
    before = read_card(start)
    return bool(lang) and same_language(before.lang if file == TOKENIZER else before.source_lang, lang)


def new_tokenizers(
    data: DataConfig, card: ModelCard, shards: ShardFolder, text: TrainingText, start: Location | None = None
) -> tuple[Tokenizer, Tokenizer | None]:
    """For the language that is written, and any source. The model in `start` passes on its own, where it can."""
    if spec := card.language:
        model = language_source(card, start)[1]
        source = PretrainedTokenizer(model, card.source_style, spec.read_ids()) if card.source_lang else None
        return PretrainedTokenizer(model, card.style, spec.written_ids()), source

    def tokenizer(file: str, lang: str, texts: list[str], style: Style) -> Tokenizer:
        if start and _stays(start, file, lang):
            return Tokenizer.load(start / file, style).extended(texts, data.min_count, data.max_vocabulary)
        if data.tokenizer == "shards" and not card.source_lang:
            return Tokenizer(shards.tokenizer(lang).model, style).extended(texts)  # format 1's lack signs such as %
        unit: Unit = "subword" if data.tokenizer == "shards" else data.tokenizer
        return Tokenizer.train(texts, unit, min_count=data.min_count, most=data.max_vocabulary, style=style)

    written = tokenizer(TOKENIZER, card.lang, text.targets, card.style)
    if card.source_lang is None:
        return written, None
    return written, tokenizer(SOURCE_TOKENIZER, card.source_lang, text.sources, card.source_style)


def write_tokenizers(
    data: DataConfig, card: ModelCard, shards: ShardFolder, out: Location, start: Location | None = None
) -> None:
    tokenizer, source = new_tokenizers(data, card, shards, training_text(shards, card.lang, card.source_lang), start)
    tokenizer.save(out / (PRETRAINED_TOKENIZER if card.language else TOKENIZER))
    if source and not card.language:
        source.save(out / SOURCE_TOKENIZER)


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
