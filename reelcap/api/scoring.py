"""Scoring a file of predictions. This does not import PyTorch."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from reelcap.api.clip_finder import ClipFinder
from reelcap.base.errors import ReelcapError
from reelcap.base.paths import as_paths
from reelcap.base.text import canonical_lang, match_language
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import SPLITS, Clip
from reelcap.datasets.shards.splits import assign_splits
from reelcap.eval.predictions.files import Prediction, match_predictions, read_predictions
from reelcap.eval.scores import Scores, score_captions
from reelcap.inference.outputs import SUBTITLES


def score(
    predictions: str | PathLike[str],
    references: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    lang: str = "en",
    columns: Mapping[str, str] | None = None,
    subset: bool = False,
    meteor: bool = True,
) -> Scores:
    """Score predictions, or a file that `caption` wrote, against annotation files, whose `columns` may be named.

    Unless `subset` is set, every clip of each split that has predictions needs one. Predictions for exactly
    one of the splits that `build_shards` would assign count as whole.
    """
    lang, paths = canonical_lang(lang), as_paths(references)
    predicted, is_subtitles = _read(Path(predictions), lang)
    everything = read_references(paths, lang=lang, columns=columns)
    held = sorted({name for clip in everything for name in clip.captions})
    if (key := match_language(lang, held)) is None:
        raise ReelcapError(f"{', '.join(map(str, paths))}: no captions in {lang}; its languages: {', '.join(held)}")
    clips = [clip for clip in everything if clip.captions.get(key)]
    try:
        by_id = ClipFinder(clips).by_id(predicted, is_subtitles)
        captions = match_predictions(by_id, [clip.id for clip in clips], subset=True)
        splits = {clip.split for clip in clips if clip.id in captions}
        expected = [clip.id for clip in clips if clip.split in splits]
        if not subset and len(captions) < len(expected) and captions.keys() not in _assigned_splits(everything, key):
            match_predictions(by_id, expected)
    except ReelcapError as error:
        raise ReelcapError(f"{predictions}: {error}") from None
    return score_captions(captions, {clip.id: clip.captions[key] for clip in clips}, lang=lang, meteor=meteor)


def _assigned_splits(clips: Sequence[Clip], lang: str) -> list[set[str]]:
    """The ids that a build would put in each split, of the clips with captions in `lang`."""
    assigned = [clip for clip in assign_splits(clips) if clip.captions.get(lang)]
    return [{clip.id for clip in assigned if clip.split == split} for split in SPLITS]


def _read(path: Path, lang: str) -> tuple[list[Prediction], bool]:
    """Return the predictions, and whether they are the cues of subtitles."""
    if path.suffix[1:].lower() not in SUBTITLES:
        return read_predictions(path), False
    cues = read_references([path], lang=lang)
    texts = ((cue, text) for cue in cues for own in cue.captions.values() for text in own)
    return [Prediction(cue.media, text, cue.start or 0, cue.end) for cue, text in texts], True
