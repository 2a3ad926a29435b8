"""One HTML page that shows what models write about the clips of a split, and how they differ."""

import base64
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import output_file, write_result
from reelcap.base.paths import Addresses, as_locations
from reelcap.base.storage import Address, Location, locate
from reelcap.base.storage.folders import MODEL, RUN
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.base.text.scripts import scored_language
from reelcap.base.text.tags import language_tag
from reelcap.datasets.clips import canonical_split
from reelcap.datasets.examples import StoredExample, references_of
from reelcap.datasets.media.frames import span_centres
from reelcap.datasets.shards.previews import MOST_FRAMES, SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.bootstrap import Difference, paired_interval
from reelcap.eval.scores import METRIC_TITLES, Scores, score_each
from reelcap.eval.text.tokenize import tokenize
from reelcap.eval.warnings import MIN_REPEATS, caption_warnings
from reelcap.inference.evaluation import load_for, scored_examples
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import predict, stored_batches, with_references
from reelcap.inference.reports.rendering import is_report, render

WORST, REFERENCES_SHOWN = 5, 20
GENERIC_SHARE = 0.02  # of the clips, that get one and the same caption
_METRICS = ["cider", "bleu4", "rouge_l"]
# A token as text, and the share of the attention that each frame had.
TokenAttention = tuple[str, list[float]]


@dataclass(frozen=True)
class _Result:
    """A model, and what it wrote."""

    name: str
    model: Model
    shards: ShardFolder
    examples: dict[str, StoredExample]
    captions: dict[str, str]
    lang: str  # whose rules found the scores' words
    scores: Scores
    each: dict[str, dict[str, float]]  # by id and metric

    def worst(self) -> list[str]:
        return sorted(self.each, key=lambda item: (self.each[item]["cider"], self.each[item]["rouge_l"]))[:WORST]

    def marks(self, item: str) -> list[str]:
        """What is wrong with the way that an example's caption reads."""
        text, stock = tokenize(self.captions[item], self.lang), self.scores.stock
        marks = ["broken"] if self.each[item]["broken"] else []
        if text in (tokenize(reference, self.lang) for reference in self.examples[item].example.references):
            return marks
        if self._uses[text] >= max(MIN_REPEATS, GENERIC_SHARE * len(self.captions)):
            marks.append(f"generic: {self._uses[text]} clips get it")
        elif stock.overuse and f" {stock.phrase} " in f" {text} ":
            marks.append(f'generic: {stock.share:.0%} say "{stock.phrase}"')
        return marks

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(tokenize(caption, self.lang) for caption in self.captions.values())

    def attention(self, ids: Sequence[str]) -> dict[str, list[TokenAttention]]:
        found = caption_attention(self.model, self.shards, [self.examples[key] for key in ids], self.captions)
        return dict(zip(ids, found, strict=True))


def report(
    models: Addresses,
    *,
    data: Addresses,
    out: Address,
    split: str = "test",
    clips: int = 100,
    quiet: bool = False,
) -> dict[str, Scores]:
    """Write a self-contained page to the file `out`, and return each model's scores. The first is the baseline.

    A run's folder stands for the models of its two stages. `data` is one shard folder, or one for each of `models`.
    Scores cover the whole split; the page shows each model's worst cases, and `clips` more.
    """
    given, sets, split = as_locations(models), as_locations(data), canonical_split(split)
    if not given or len(sets) not in (1, len(given)):
        raise ReelcapError(f"give one --data for all the models, or one for each: there are {len(given)}")
    pairs = [(one, path) for folder, path in zip(given, sets * len(given), strict=False) for one in _stages(folder)]
    folders = [folder for folder, _ in pairs]
    if len(set(map(str, folders))) < len(folders):
        raise ReelcapError("a model is named twice: name each once")
    check_range("--clips", clips, 0)
    file = output_file(locate(out), is_report)
    loaded = []
    for folder, path in pairs:
        model = load_for(shards := ShardFolder(path), folder)
        loaded.append((str(folder), model, shards, scored_examples(shards, split, model.card.task, [])))
        if references_of(loaded[-1][3]) != references_of(loaded[0][3]):
            raise ReelcapError(
                f"{folder} and {folders[0]} would be scored on other clips or in other languages: report on each alone"
            )
    results = [_evaluate(*entry, quiet) for entry in loaded]
    write_result(file, _page(results, split, clips))
    return {result.name: result.scores for result in results}


def _stages(folder: Location) -> list[Location]:
    """A run's folder stands for the best model of each of its stages."""
    stages = [folder / "stages" / stage for stage in ("xe", "scst")] if RUN.recognises(folder) else []
    return list(filter(MODEL.recognises, stages)) or [folder]


def _evaluate(name: str, model: Model, shards: ShardFolder, items: list[StoredExample], quiet: bool) -> _Result:
    captions, references, lang = {}, references_of(items), model.card.lang
    with ProgressBar(make_console(quiet), name, len(items)) as bar:
        for item, text in zip(references, predict(model, shards, items), strict=True):
            captions[item] = text
            bar.advance(1)
    scored = score_each(captions, references, lang=lang, meteor=False, sacrebleu=model.card.task.translates)
    by_id = {stored.example.id: stored for stored in items}
    scored_as = scored_language(language_tag(lang), chain(*references.values()))
    return _Result(name, model, shards, by_id, captions, scored_as, scored.scores, scored.by_clip())


def _page(results: list[_Result], split: str, clips: int) -> bytes:
    first = results[0]
    references, lang = references_of(list(first.examples.values())), first.model.card.lang
    metrics = ["sacrebleu", *_METRICS] if first.model.card.task.translates else _METRICS

    def against(baseline: dict[str, str], result: _Result) -> list[Difference]:
        return [paired_interval(metric, [result.captions], [baseline], references, lang) for metric in metrics]

    ids = list(references)
    worst = list(dict.fromkeys(item for result in results for item in result.worst()))
    rest = [item for item in ids if item not in worst]
    others = [rest[at] for at in span_centres(0, len(rest), min(clips, len(rest)))]
    shown = [item for item in ids if item in {*worst, *others}]  # in stored order, which reads each shard once
    attention = [result.attention(shown) for result in results]
    cards = {item: _card(item, results, [own[item] for own in attention]) for item in shown}
    silence = dict.fromkeys(ids, "")  # it scores 0, so a model's lead over it is the model's own score
    return render(
        "report.html",
        split=split,
        count=len(ids),
        side=SIDE,
        titles=[METRIC_TITLES[metric] for metric in metrics],
        models=[(result, against(silence, result)) for result in results],
        differences=[(result, against(first.captions, result)) for result in results[1:]],
        warnings=[
            f"{one.name}: {text}" for one in results for text in caption_warnings(one.scores.as_dict(), len(ids))
        ],
        worst=[cards[item] for item in worst],
        others=[cards[item] for item in others],
    )


def _card(item: str, results: list[_Result], attention: list[list[TokenAttention]]) -> dict[str, object]:
    previews = (result.shards.preview(*result.examples[item].address) for result in results)
    preview, stored = next(filter(None, previews), None), results[0].examples[item].example
    frames = len(preview_frames(preview)) if preview else None
    return {
        "id": item,
        "source": stored.prompt,
        "picture": preview and base64.b64encode(preview).decode(),
        "references": stored.references[:REFERENCES_SHOWN],
        "rows": [
            {
                "model": result.name,
                "caption": result.captions[item],
                "marks": result.marks(item),
                "scores": result.each[item],
                "attention": [(token, _regrouped(shares, frames)) for token, shares in own if len(shares) > 1],
            }
            for result, own in zip(results, attention, strict=True)
        ],
    }


def _regrouped(shares: list[float], shown: int | None) -> list[float]:
    """The shares of as many equal spans as the page shows frames."""
    edges = np.linspace(0, len(shares), (shown or min(len(shares), MOST_FRAMES)) + 1)
    return np.diff(np.interp(edges, range(len(shares) + 1), np.cumsum([0, *shares]))).tolist()


@torch.no_grad()
def caption_attention(
    model: Model, shards: ShardFolder, stored: Sequence[StoredExample], captions: Mapping[str, str]
) -> Iterator[list[TokenAttention]]:
    """Follow the attention through each example's caption. The lists are empty for a model that has none."""
    processor, captioned = model.processor, [with_references(one, [captions[one.example.id]]) for one in stored]
    for batch in stored_batches(model, shards, captioned):
        weights = model.policy.eval().frame_attention(batch)
        for row, tokens in enumerate(batch.references.sentences.lists()):
            pieces = map(processor.piece, tokens[:-1] if processor.has_ended(tokens) else tokens)
            yield list(zip(pieces, weights[row].tolist(), strict=False)) if weights else []
