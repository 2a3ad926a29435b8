"""Reading predictions and references, pairing them by clip, and scoring them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.paths import Paths, as_paths
from reelcap.base.storage import Address
from reelcap.base.terminal import make_console
from reelcap.base.text.tags import canonical_lang, match_language
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import SPLITS, Clip
from reelcap.datasets.shards.splits import assign_splits
from reelcap.eval.predictions.files import Prediction, read_predictions
from reelcap.eval.predictions.ids import match_predictions
from reelcap.eval.predictions.per_clip import per_clip_file, write_per_clip
from reelcap.eval.scores import Scores, score_each
from reelcap.inference.scoring.clip_finder import ClipFinder
from reelcap.inference.scoring.judges import JudgedScores

SUBTITLE_SUFFIXES = (".srt", ".vtt")


def score(
    predictions: str | PathLike[str],
    references: Paths,
    *,
    lang: str = "en",
    columns: Mapping[str, str] | None = None,
    subset: bool = False,
    meteor: bool = True,
    media: Address | None = None,
    clip_model: str | None = None,
    fluency: bool = False,
    fluency_model: str | None = None,
    per_clip: Address | None = None,
    quiet: bool = False,
) -> Scores:
    """Score predictions, or a file that `caption` wrote, against annotation files, whose `columns` may be named.

    Unless `subset` is set, every clip of each split that has predictions needs one. Predictions for exactly
    one of the splits that `build_shards` would assign count as whole. Raises ReelcapError if a prediction finds no
    clip, or a clip lacks its prediction.

    With `media`, the clips' folder, `clip_model` scores the captions by their pictures. With `fluency`, `fluency_model`
    gives their perplexity. `per_clip` is a file to write each clip's scores to.
    """
    file = per_clip_file(per_clip)
    predictions, references, lang = Path(predictions), as_paths(references), canonical_lang(lang)
    is_subtitles = predictions.suffix.lower() in SUBTITLE_SUFFIXES
    predicted = _read_cues(predictions, lang) if is_subtitles else read_predictions(predictions)
    annotated = read_references(references, lang=lang, columns=columns)
    languages = sorted({name for clip in annotated for name in clip.captions})
    if (key := match_language(lang, languages)) is None:
        files = ", ".join(map(str, references))
        raise ReelcapError(f"{files}: no captions in {lang}; its languages: {', '.join(languages)}")
    clips = [clip for clip in annotated if clip.captions.get(key)]
    try:
        with_ids = ClipFinder(clips).assign_ids(predicted, is_subtitles=is_subtitles)
        captions = match_predictions(with_ids, [clip.id for clip in clips], subset=True)
        splits = {clip.split for clip in clips if clip.id in captions}
        expected = [clip.id for clip in clips if clip.split in splits]
        if not subset and len(captions) < len(expected) and captions.keys() not in _assigned_splits(annotated, key):
            match_predictions(with_ids, expected, subset=False)  # it names the missing clips
    except ReelcapError as error:
        raise ReelcapError(f"{predictions}: {error}") from None
    scored_clips = {clip.id: clip for clip in clips if clip.id in captions}
    wanted = {clip.id: clip.captions[key] for clip in scored_clips.values()}
    judges = JudgedScores(
        scored_clips,
        wanted,
        lang,
        make_console(quiet),
        media=media,
        clip_model=clip_model,
        fluency=fluency,
        fluency_model=fluency_model,
    )
    scored = judges.score(score_each(captions, wanted, lang=lang, meteor=meteor), captions)
    if file:
        write_per_clip(file, scored)
    return scored.scores


def _assigned_splits(clips: Sequence[Clip], lang: str) -> list[set[str]]:
    """The ids that a build would put in each split, of the clips with captions in `lang`."""
    assigned = [clip for clip in assign_splits(clips) if clip.captions.get(lang)]
    return [{clip.id for clip in assigned if clip.split == split} for split in SPLITS]


def _read_cues(subtitles: Path, lang: str) -> list[Prediction]:
    return [
        Prediction(cue.media, text, cue.start or 0, cue.end)
        for cue in read_references([subtitles], lang=lang)
        for texts in cue.captions.values()
        for text in texts
    ]
