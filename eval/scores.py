"""Every caption metric for one set of predictions, how each is named to users, and which one ranks models."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from reelcap.base.text.scripts import has_unspaced_script, scored_language, tokenization
from reelcap.base.text.tags import language_tag
from reelcap.base.text.texts import Texts
from reelcap.eval.cider import CiderD
from reelcap.eval.frequencies import InverseDocumentFrequency, in_blocks, write_frequencies
from reelcap.eval.metrics.bleu import bleu_from_statistics, corpus_sacrebleu, count_bleu_statistics
from reelcap.eval.metrics.fluency import stops_mid_phrase
from reelcap.eval.metrics.grammar import is_broken
from reelcap.eval.metrics.meteor import METEOR_VERSION, MeteorUnavailable, meteor_scores
from reelcap.eval.metrics.phrases import StockPhrase, repetition, stock_phrase
from reelcap.eval.metrics.rouge import RougeL
from reelcap.eval.references import References
from reelcap.eval.text.tokenize import tokenize

METRIC_TITLES = {
    "sacrebleu": "sacreBLEU",
    "cider": "CIDEr",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
}
PARTS = 20
READABLE_CIDER = "readable_cider"


@dataclass(frozen=True)
class Scores:
    """Corpus scores, multiplied by 100 and unrounded. `notes` are one-line remarks to show the user."""

    cider: float
    bleu1: float
    bleu2: float
    bleu3: float
    bleu4: float
    rouge_l: float
    meteor: float | None
    signature: str
    notes: tuple[str, ...] = ()
    sacrebleu: float | None = None
    sacrebleu_signature: str | None = None
    distinct: float = 0.0  # different captions, as a share of all
    commonest: float = 0.0  # the share of the caption that comes most often
    length: float = 0.0  # the mean number of words or, where those are scored, characters
    mid_phrase: float = 0.0  # the share that stop like "a man with a"
    broken: float = 0.0  # the share that a quick check of grammar rejects
    repetition: float = 0.0  # the share of a caption's bigrams that repeat an earlier one
    stock_phrase: str = ""  # the common phrase that the captions most overuse
    stock_phrase_share: float = 0.0
    stock_phrase_reference_share: float = 0.0
    clip_score: float | None = None
    ref_clip_score: float | None = None
    self_retrieval: float | None = None  # the share of captions that are nearest to their own picture
    perplexity: float | None = None
    reference_perplexity: float | None = None

    @property
    def stock(self) -> StockPhrase:
        return StockPhrase(self.stock_phrase, self.stock_phrase_share, self.stock_phrase_reference_share)

    def as_dict(self) -> dict[str, float | str | None]:
        """The object that `--json` prints. A score that was not asked for is left out."""
        shown = {name: value for name, value in asdict(self).items() if value is not None or name == "meteor"}
        return {name: value for name, value in shown.items() if name != "notes"}


class ClipScores(NamedTuple):
    scores: Scores
    ids: list[str]
    columns: dict[str, np.ndarray]  # by metric, each clip's own score

    def by_clip(self) -> dict[str, dict[str, float]]:
        rows = np.stack(list(self.columns.values()), 1, dtype=float).tolist()
        return {clip: dict(zip(self.columns, row, strict=True)) for clip, row in zip(self.ids, rows, strict=True)}


def score_captions(
    predictions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    *,
    lang: str = "en",
    meteor: bool = True,
    sacrebleu: bool = False,
) -> Scores:
    """Score raw captions. Only the clips in `predictions` count, for CIDEr-D's document frequencies too.

    Raises ReelcapError if there are no predictions, or one has no references.
    """
    return score_each(predictions, references, lang=lang, meteor=meteor, sacrebleu=sacrebleu).scores


def score_each(
    predictions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    *,
    lang: str = "en",
    meteor: bool = True,
    sacrebleu: bool = False,
) -> ClipScores:
    """As `score_captions`, with each clip's own scores too."""
    given_lang = language_tag(lang)
    prepared = References.of_clips(list(predictions), references, given_lang)
    lang, clip_references = prepared.lang, list(prepared.tokenized.values())
    sentences = prepared.tokenize(predictions.values())
    notes = _notes_on_input(sentences, clip_references, lang)
    if lang != given_lang:
        notes.append(f"The references are not in the script of {given_lang!r}, so they were scored as {lang!r}.")

    overlaps = _score_sentences(sentences, prepared.tokenized)
    scores, columns = _summarise(predictions.values(), sentences, chain(*clip_references), *overlaps, lang)
    if meteor:
        try:
            *of_clips, of_all = (100 * score for score in meteor_scores(sentences, clip_references, lang))
            scores = replace(scores, meteor=of_all, signature=_signature(lang, with_meteor=True))
            columns["meteor"] = np.array(of_clips)
        except MeteorUnavailable as reason:
            notes.append(f"METEOR is unavailable: {reason}")
    if sacrebleu:
        scores = _with_sacrebleu(scores, list(predictions.values()), prepared.captions.values(), lang)
    return ClipScores(replace(scores, notes=tuple(notes)), list(predictions), columns)


def score_in_blocks(
    captions: Sequence[str],
    references: Callable[[], Iterable[Sequence[str]]],
    lang: str,
    sacrebleu: bool = False,
    readable: bool = False,
) -> tuple[dict[str, float], list[float]]:
    """The numbers of `score_captions` but METEOR, holding only a block of references at a time, except for sacreBLEU.

    `references` starts a pass over each caption's raw references. Also returns the main metric of each of up to PARTS
    consecutive parts of the captions, whose spread shows how sure that score is. `readable` adds READABLE_CIDER.
    """
    lang = scored_language(language_tag(lang), Texts(lambda: chain.from_iterable(references())).summary.spread)

    def tokenized() -> Iterable[list[str]]:
        return ([tokenize(text, lang) for text in own] for own in references())

    with TemporaryFile() as table:
        write_frequencies(tokenized(), table)
        idf = InverseDocumentFrequency.of_file(table)
    sentences = [tokenize(caption, lang) for caption in captions]
    unscored = iter(sentences)
    blocks = [
        _score_sentences(list(islice(unscored, len(block))), {str(at): own for at, own in enumerate(block)}, idf)
        for block in in_blocks(tokenized())
    ]
    cider, bleu_statistics, rouge_l = map(np.concatenate, zip(*blocks, strict=True))
    scores, each = _summarise(
        captions, sentences, chain.from_iterable(tokenized()), cider, bleu_statistics, rouge_l, lang
    )
    count = min(PARTS, len(captions))
    parts = [slice(len(captions) * part // count, len(captions) * (part + 1) // count) for part in range(count)]
    if sacrebleu:
        held = list(references())
        of_parts = [corpus_sacrebleu(captions[part], held[part], lang)[0] for part in parts]
        return _numbers(_with_sacrebleu(scores, captions, held, lang)), of_parts
    numbers, main = _numbers(scores), each["cider"]
    if readable:
        main = main * ~each["broken"] * (1 - scores.stock.overuse)
        numbers[READABLE_CIDER] = float(main.mean())
    return numbers, [float(main[part].mean()) for part in parts]


def _numbers(scores: Scores) -> dict[str, float]:
    return {name: value for name, value in scores.as_dict().items() if isinstance(value, float)}


def _summarise(
    captions: Iterable[str],
    sentences: Sequence[str],
    references: Iterable[str],
    cider: np.ndarray,
    bleu_statistics: np.ndarray,
    rouge_l: np.ndarray,
    lang: str,
) -> tuple[Scores, dict[str, np.ndarray]]:
    bleu1, bleu2, bleu3, bleu4 = (100 * bleu_from_statistics(bleu_statistics.sum(axis=0))).tolist()
    columns = {
        "cider": 100 * cider,
        **{f"bleu{order}": own for order, own in enumerate(100 * bleu_from_statistics(bleu_statistics).T, 1)},
        "rouge_l": 100 * rouge_l,
        "length": np.array([len(sentence.split()) for sentence in sentences]),
        "mid_phrase": np.array([stops_mid_phrase(sentence, lang) for sentence in sentences]),
        "broken": np.array([is_broken(*pair, lang) for pair in zip(captions, sentences, strict=True)]),
        "repetition": np.array(list(map(repetition, sentences))),
    }
    stock = stock_phrase(sentences, references)
    scores = Scores(
        cider=100 * float(cider.mean()),
        bleu1=bleu1,
        bleu2=bleu2,
        bleu3=bleu3,
        bleu4=bleu4,
        rouge_l=100 * float(rouge_l.mean()),
        meteor=None,
        signature=_signature(lang, with_meteor=False),
        distinct=len(set(sentences)) / len(sentences),
        commonest=max(Counter(sentences).values()) / len(sentences),
        length=float(columns["length"].mean()),
        mid_phrase=float(columns["mid_phrase"].mean()),
        broken=float(columns["broken"].mean()),
        repetition=float(columns["repetition"].mean()),
        stock_phrase=stock.phrase,
        stock_phrase_share=stock.share,
        stock_phrase_reference_share=stock.reference_share,
    )
    return scores, columns


def _with_sacrebleu(scores: Scores, captions: Sequence[str], references: Iterable[Sequence[str]], lang: str) -> Scores:
    score, signature = corpus_sacrebleu(captions, list(references), lang)
    return replace(scores, sacrebleu=score, sacrebleu_signature=signature)


def _score_sentences(
    sentences: Sequence[str], references: Mapping[str, Sequence[str]], idf: InverseDocumentFrequency | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CIDEr-D, BLEU statistics and ROUGE-L of one tokenized sentence for each clip."""
    ids, cider, rouge_l = list(references), CiderD(references, idf), RougeL(references)
    bleu_statistics = count_bleu_statistics(cider.index, ids, sentences)
    return cider.score(ids, sentences), bleu_statistics, rouge_l.score(ids, sentences)


def _notes_on_input(sentences: list[str], references: list[list[str]], lang: str) -> list[str]:
    """Point out input whose scores would mislead."""
    notes = []
    if len(sentences) == 1:
        notes.append("CIDEr is 0 by construction on one clip: it weighs n-grams by how few clips have them.")
    if empty := sentences.count(""):
        notes.append(f"{empty} of {len(sentences)} predictions have no words.")
    if tokenization(lang) == "ptb":
        for side, captions in (("predictions", sentences), ("references", chain.from_iterable(references))):
            if count := sum(has_unspaced_script(text) and scored_language(lang, [text]) != lang for text in captions):
                notes.append(
                    f"{count} of the {side} are in a script without spaces, such as Chinese or Thai, but were split "
                    f"at spaces as {lang!r}: score each language by itself, with --lang."
                )
    return notes


def _signature(lang: str, *, with_meteor: bool) -> str:
    fields = [f"lang:{lang}", f"tok:{tokenization(lang)}", "case:lower"]
    if with_meteor:
        fields += [f"meteor:{METEOR_VERSION}", f"pycocoevalcap:{_version('pycocoevalcap')}"]
    return "|".join([*fields, f"reelcap:{_version('reelcap')}"])


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        # A working directory uploaded to a cluster is importable without being installed.
        return "unknown"


def main_metric(scores: Mapping[str, object]) -> str:
    """Name the score that ranks models: sacreBLEU for translations, and CIDEr otherwise."""
    return "sacrebleu" if "sacrebleu" in scores else "cider"
