"""What a model is scored on: the examples of a split, and the model as those shards need it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.task import Example, Task
from reelcap.base.text.tags import canonical_lang, match_language
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import canonical_path
from reelcap.datasets.examples import StoredExample, stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.scores import Scores
from reelcap.inference.model_folder import Model, open_card
from reelcap.models.card import ModelCard
from reelcap.models.precision import best_device
from reelcap.models.published import is_published


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    captions: dict[str, str]  # by clip id, or ID#N where a clip has several sentences to translate


def scored_examples(shards: ShardFolder, split: str, task: Task, references: Sequence[Path]) -> list[StoredExample]:
    """List what a split is scored on. Files of `references` must cover all its clips."""
    if not references:
        if examples := stored_examples(shards, split, task):
            return examples
        wanted = f"pairs of {task.source_lang} and {task.lang}" if task.translates else f"captions in {task.lang}"
        raise ReelcapError(f"the {split} split of {shards.path} has no {wanted} to score against")
    if task.translates:
        raise ReelcapError("--references are captions of clips; a translation is scored against the shards' pairs")
    clips = read_references(references, lang=(lang := canonical_lang(task.lang)))
    held = match_language(lang, {name for clip in clips for name in clip.captions}) or lang
    found = {clip.id: clip.captions.get(held, []) for clip in clips}
    ids = [clip.id for clip in shards.clips(split)]
    # Shards of format 1 hold an id such as ./a.png as it was written.
    found |= {clip: found.get(canonical_path(clip), []) for clip in ids if clip not in found}
    if missing := [clip for clip in ids if not found[clip]]:
        raise ReelcapError(
            f"{', '.join(map(str, references))}: no captions in {lang} for {len(missing)} of the {len(ids)} {split} "
            f"clips, such as {missing[0]}"
        )
    return [
        StoredExample(Example(clip, "", found[clip]), at) for clip, at in zip(ids, shards.positions(split), strict=True)
    ]


def card_for(
    shards: ShardFolder,
    folder: Location,
    precision: str | None = None,
    *,
    prompt: str | None = None,
    frames: int | None = None,
    lang: str | None = None,
) -> tuple[ModelCard, dict[str, Any]]:
    """Return the card of a model that is to run on shards, and the options for `Model.load`.

    A published model takes their frames and language. Raises ReelcapError if the model cannot read them.
    """
    stored, languages = shards.manifest.visual, list(shards.manifest.tokenizers)
    if frames is None and is_published(folder):
        frames = stored.frames
    lang = canonical_lang(lang or (languages[0] if len(languages) == 1 else "en"))
    options: dict[str, Any] = {"precision": precision, "prompt": prompt, "frames": frames, "lang": lang}
    card = open_card(folder, **options)
    if not card.model.can_read(card.visual, stored):
        other = stored.difference_from(card.visual)
        raise ReelcapError(f"{folder} needs shards built with {card.visual.describe()}; {shards.path} has {other}")
    return card, options


def load_for(shards: ShardFolder, folder: Location) -> Model:
    return Model.load(folder, best_device(), **card_for(shards, folder)[1])
