"""One HTML page that shows what models write about the clips of a split, and how they differ."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np

from reelcap import __version__
from reelcap.base.errors import ReelcapError
from reelcap.base.files import output_file, write_result
from reelcap.base.paths import Addresses, as_locations
from reelcap.base.storage import Address, locate
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.datasets.clips import canonical_split
from reelcap.datasets.examples import StoredItem, references_of
from reelcap.datasets.media.frames import span_centres
from reelcap.datasets.shards.previews import MOST_FRAMES, SIDE, preview_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.bootstrap import Difference, paired_interval
from reelcap.eval.scores import Scores, score_captions, score_each
from reelcap.eval.titles import METRIC_TITLES
from reelcap.eval.warnings import caption_warnings
from reelcap.inference.attention import Glance, follow_attention
from reelcap.inference.evaluation import check_fit, scored_items
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import predict, stored_inputs
from reelcap.models.precision import best_device

WORST, REFERENCES_SHOWN = 5, 20


@dataclass(frozen=True)
class _Entrant:
    """A model, and what it wrote."""

    name: str
    model: Model
    shards: ShardFolder
    items: dict[str, StoredItem]
    captions: dict[str, str]
    scores: Scores
    each: dict[str, dict[str, float]]  # by id and metric

    def worst(self) -> list[str]:
        return sorted(self.each, key=lambda item: (self.each[item]["cider"], self.each[item]["rouge_l"]))[:WORST]

    def glances(self, ids: Sequence[str]) -> dict[str, list[Glance]]:
        found: list[list[Glance]] = []
        items = [self.items[item] for item in ids]
        for visuals in stored_inputs(self.model, self.shards, items, self.model.card.mask_source):
            batch = ids[len(found) : len(found) + len(visuals.mask)]
            found += follow_attention(self.model, visuals, [self.captions[item] for item in batch])
        return dict(zip(ids, found, strict=True))


def is_report(head: bytes) -> bool:
    return b'<meta name="generator" content="reelcap' in head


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

    `data` is one shard folder, or one for each model. Scores cover the whole split; the page shows each model's worst
    cases, and `clips` more.
    """
    folders, sets, split = as_locations(models), as_locations(data), canonical_split(split)
    if not folders or len(sets) not in (1, len(folders)):
        raise ReelcapError(f"give one --data for all the models, or one for each: there are {len(folders)}")
    if len(set(map(str, folders))) < len(folders):
        raise ReelcapError("a model is named twice: name each once")
    if clips < 0:
        raise ReelcapError(f"--clips is 0 or more, not {clips}")
    file = output_file(locate(out), is_report)
    loaded = []
    for folder, path in zip(folders, sets * len(folders), strict=False):
        model, shards = Model.load(folder, best_device()), ShardFolder(path)
        check_fit(model.card, shards, folder)
        loaded.append(
            (str(folder), model, shards, scored_items(shards, split, model.card.lang, model.card.source_lang, []))
        )
        if references_of(loaded[-1][3]) != references_of(loaded[0][3]):
            raise ReelcapError(
                f"{folder} and {folders[0]} would be scored on other clips or in other languages: report on each alone"
            )
    entrants = [_enter(*entry, quiet) for entry in loaded]
    write_result(file, _page(entrants, split, clips).encode(errors="replace"))
    return {entrant.name: entrant.scores for entrant in entrants}


def _enter(name: str, model: Model, shards: ShardFolder, items: list[StoredItem], quiet: bool) -> _Entrant:
    captions, references, lang = {}, references_of(items), model.card.lang
    with ProgressBar(make_console(quiet), name, len(items)) as bar:
        for item, text in zip(references, predict(model, shards, items), strict=True):
            captions[item] = text
            bar.advance(1)
    scores = score_captions(captions, references, lang=lang, meteor=False, sacrebleu=bool(model.card.source_lang))
    by_id = {stored.item.id: stored for stored in items}
    return _Entrant(name, model, shards, by_id, captions, scores, score_each(captions, references, lang))


def _page(entrants: list[_Entrant], split: str, clips: int) -> str:
    first = entrants[0]
    references, lang = references_of(list(first.items.values())), first.model.card.lang
    metrics = ["sacrebleu"] * bool(first.model.card.source_lang) + ["cider", "bleu4", "rouge_l"]

    def against(baseline: dict[str, str], entrant: _Entrant) -> list[Difference]:
        return [paired_interval(metric, [entrant.captions], [baseline], references, lang) for metric in metrics]

    ids = list(references)
    worst = list(dict.fromkeys(item for entrant in entrants for item in entrant.worst()))
    rest = [item for item in ids if item not in worst]
    others = [rest[at] for at in span_centres(0, len(rest), min(clips, len(rest)))]
    shown = [item for item in ids if item in {*worst, *others}]  # in stored order, which reads each shard once
    glances = [entrant.glances(shown) for entrant in entrants]
    cards = {item: _card(item, entrants, [own[item] for own in glances]) for item in shown}
    silence = dict.fromkeys(ids, "")  # it scores 0, so a model's lead over it is the model's own score
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        .from_string(source)
        .render(
            version=__version__,
            split=split,
            count=len(ids),
            side=SIDE,
            titles=[METRIC_TITLES[metric] for metric in metrics],
            models=[(entrant, against(silence, entrant)) for entrant in entrants],
            differences=[(entrant, against(first.captions, entrant)) for entrant in entrants[1:]],
            warnings=[
                f"{one.name}: {text}" for one in entrants for text in caption_warnings(one.scores.as_dict(), len(ids))
            ],
            worst=[cards[item] for item in worst],
            others=[cards[item] for item in others],
        )
    )


def _card(item: str, entrants: list[_Entrant], glances: list[list[Glance]]) -> dict[str, object]:
    previews = (entrant.shards.preview(*entrant.items[item].place) for entrant in entrants)
    preview, stored = next(filter(None, previews), None), entrants[0].items[item].item
    frames = len(preview_frames(preview)) if preview else None
    return {
        "id": item,
        "source": stored.source,
        "picture": preview and base64.b64encode(preview).decode(),
        "references": stored.references[:REFERENCES_SHOWN],
        "rows": [
            {
                "model": entrant.name,
                "caption": entrant.captions[item],
                "scores": entrant.each[item],
                "attention": [(token, _regrouped(shares, frames)) for token, shares in own if len(shares) > 1],
            }
            for entrant, own in zip(entrants, glances, strict=True)
        ],
    }


def _regrouped(shares: list[float], shown: int | None) -> list[float]:
    """The shares of as many equal spans as the page shows frames."""
    edges = np.linspace(0, len(shares), (shown or min(len(shares), MOST_FRAMES)) + 1)
    return np.diff(np.interp(edges, range(len(shares) + 1), np.cumsum([0, *shares]))).tolist()
