"""Finding the reference clip that a prediction means when it names a file, or a window of one, and not an id."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from posixpath import splitext
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.features import FEATURE_EXTENSIONS
from reelcap.datasets.media.files import MEDIA_EXTENSIONS
from reelcap.eval.predictions.files import Prediction
from reelcap.eval.predictions.ids import first_few

TOLERANCE_SECONDS = 0.04  # one frame, and under half of the shortest window


class ClipFinder:
    """Looks reference clips up by id, by the path of their file, and by their start and end."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips = sorted(clips, key=_start)
        self._ids = {clip.id: clip for clip in clips}
        self._by_media = cache(_PathIndex(self._clips, lambda clip: clip.media).find)
        self._by_id = _PathIndex(self._clips, lambda clip: clip.id).find

    def assign_ids(self, predictions: Sequence[Prediction], *, is_subtitles: bool) -> list[tuple[str, str]]:
        """Return each caption with its clip's id. A name that is no clip's file stays as it is.

        Raises ReelcapError if a prediction fits several clips, or covers other times than its file's references.
        """
        if is_subtitles:
            predictions = self._name_video(predictions)
        windows = Counter(prediction.id for prediction in predictions)
        last_starts = {prediction.id: prediction.start for prediction in sorted(predictions, key=_start)}
        found = []
        for prediction in predictions:
            name, caption, start, end = prediction
            is_only = windows[name] == 1
            # Beside an id, times may be those of the video that the clip was cut from.
            is_id = name in self._ids and is_only and not (is_subtitles or _split_path(name).extension)
            if is_id or (start is None and end is None):
                ids = [self._find_whole_file(name)]
            else:
                is_last = start == last_starts[name]
                ids = self._find_window(prediction, is_last=is_last, is_only=is_only, may_be_joined=is_subtitles)
            found += [(clip_id, caption) for clip_id in ids]
        return found

    def _name_video(self, cues: Sequence[Prediction]) -> Sequence[Prediction]:
        """Subtitles do not name their video, so their file's name does, unless the references have just one."""
        if len({clip.media for clip in self._clips}) == 1:
            return [cue._replace(id=self._clips[0].media) for cue in cues]
        if not (self._by_media(cues[0].id) or self._by_id(cues[0].id)):
            raise ReelcapError(f"the references have no video {cues[0].id!r}: name the subtitles after their video")
        return cues

    def _find_whole_file(self, name: str) -> str:
        """Return the id of the clip that is this whole file. Raises ReelcapError if only its parts are clips."""
        if name in self._ids:
            return name
        of_file = self._by_media(name)
        # A part that was cut out into a file of its own is named by its id.
        whole = [clip for clip in of_file if not _is_part(clip)] or self._by_id(name)
        if of_file and not whole:
            raise ReelcapError(
                f"the prediction for {name} is of the whole file, but its references are of parts, such as "
                f"{_span(of_file[0])}: give each part's start and end, or build shards and use `reelcap evaluate`"
            )
        return _only(name, whole).id if whole else name

    def _find_window(self, window: Prediction, *, is_last: bool, is_only: bool, may_be_joined: bool) -> list[str]:
        """Return the ids of the clips that a window covers. Raises ReelcapError if none has its times."""
        clips = [self._ids[window.id]] if window.id in self._ids and _is_part(self._ids[window.id]) else []
        if not (clips := clips or self._by_media(window.id) or self._by_id(window.id)):
            return [window.id]
        start, covered = window.start or 0.0, list[str]()
        while starting := _starting_at(clips, start):
            if fitting := [clip for clip in starting if _is_same_end(clip.end, window.end, is_last)]:
                return [*covered, _only(window.id, fitting).id]
            # Subtitles join neighbouring windows that have the same caption.
            if not may_be_joined or (end := _only(window.id, starting).end) is None or end <= start:
                break
            start, covered = end, [*covered, starting[0].id]
        if is_only and not window.start and not self._by_media(window.id):
            return [self._find_whole_file(window.id)]
        remedy = "use the references' times" if any(map(_is_part, clips)) else "caption it without --window"
        raise ReelcapError(
            f"no reference is of {window.id} from {_span(window)}; it has {first_few(list(map(_span, clips)))}: "
            f"{remedy}, or build shards and use `reelcap evaluate`"
        )


class _PathIndex:
    """`clips/a/1.mp4` and `a/1.mp4` may be one file seen from two folders, so paths are compared from their ends."""

    def __init__(self, clips: Sequence[Clip], name_of: Callable[[Clip], str]) -> None:
        self._name_of = name_of
        self._by_path: dict[tuple[str, ...], list[Clip]] = defaultdict(list)
        self._by_suffix: dict[tuple[str, ...], list[Clip]] = defaultdict(list)
        for clip in clips:
            parts, _ = _split_path(name_of(clip))
            self._by_path[parts].append(clip)
            for first in range(1, len(parts)):
                self._by_suffix[parts[first:]].append(clip)

    def find(self, name: str) -> list[Clip]:
        """Return the clips of the file whose path shares the most with `name`. Raises if several files do."""
        parts, extension = _split_path(name)
        shorter = (self._by_path.get(parts[first:]) for first in range(1, len(parts)))
        found = self._by_path.get(parts) or self._by_suffix.get(parts) or next(filter(None, shorter), [])
        found = [clip for clip in found if _split_path(self._name_of(clip)).extension == extension] or found
        if found:
            _only(name, list({self._name_of(clip): clip for clip in found}.values()))
        return found


class _SplitPath(NamedTuple):
    parts: tuple[str, ...]  # the folders and the stem
    extension: str


def _split_path(name: str) -> _SplitPath:
    """Take a media extension off a path. Features such as `a.mp4.npy` are named after their media."""
    path, extension = canonical_path(name), ""
    for kinds in (FEATURE_EXTENSIONS, MEDIA_EXTENSIONS):
        stem, ending = splitext(path)
        if ending.lower() in kinds:
            path, extension = stem, ending.lower()
    return _SplitPath(tuple(path.split("/")), extension)


def _only(name: str, clips: Sequence[Clip]) -> Clip:
    """Return the one clip that `name` can mean. Raises ReelcapError if there are several."""
    if len(clips) > 1:
        raise ReelcapError(
            f"the prediction for {name} is ambiguous: it could be {first_few([clip.id for clip in clips])}. "
            "Give its id, or more of its path."
        )
    return clips[0]


def _starting_at(clips: Sequence[Clip], start: float) -> Sequence[Clip]:
    first, last = (bisect_left(clips, start + side * TOLERANCE_SECONDS, key=_start) for side in (-1, 1))
    return clips[first:last]


def _is_same_end(clip_end: float | None, window_end: float | None, is_last: bool) -> bool:
    """A clip without an end runs to the end of its file, as the file's last window does."""
    if clip_end is None:
        return is_last
    return window_end is not None and abs(clip_end - window_end) < TOLERANCE_SECONDS


def _is_part(clip: Clip) -> bool:
    return bool(clip.start or clip.end)


def _start(part: Clip | Prediction) -> float:
    return part.start or 0.0


def _span(part: Clip | Prediction) -> str:
    return f"{part.start or 0:g} s to {'the end' if part.end is None else f'{part.end:g} s'}"
