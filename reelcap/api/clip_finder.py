"""Finding the reference clip that a prediction means when it names a file, or a window of one, and not an id."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from posixpath import splitext

from reelcap.base.errors import ReelcapError
from reelcap.datasets.clips import Clip, canonical_path
from reelcap.datasets.media.features import FEATURE_EXTENSIONS
from reelcap.datasets.media.files import MEDIA_EXTENSIONS
from reelcap.eval.predictions.files import Prediction, first_few

TOLERANCE_SECONDS = 0.04  # one frame, and under half of the shortest window


class ClipFinder:
    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips = sorted(clips, key=_start)
        self._ids = {clip.id: clip for clip in clips}
        self._by_media = cache(_PathIndex(self._clips, lambda clip: clip.media).find)
        self._by_id = _PathIndex(self._clips, lambda clip: clip.id).find

    def by_id(self, predictions: Sequence[Prediction], is_subtitles: bool = False) -> list[tuple[str, str]]:
        """Return each caption with its clip's id. A name that is no clip's file stays as it is.

        Raises ReelcapError if a prediction fits several clips, or covers other times than its file's references.
        """
        if is_subtitles:
            predictions = self._of_their_video(predictions)
        windows = Counter(prediction.id for prediction in predictions)
        last_starts = {one.id: one.start for one in sorted(predictions, key=lambda one: one.start or 0)}
        found = []
        for one in predictions:
            # Beside an id, times may be those of the video that the clip was cut from.
            is_id = one.id in self._ids and windows[one.id] == 1 and not (is_subtitles or _parts(one.id)[1])
            if is_id or (one.start is None and one.end is None):
                ids = [self._whole_file(one.id)]
            else:
                ids = self._window(one, one.start == last_starts[one.id], windows[one.id] == 1, is_subtitles)
            found += [(clip, one.caption) for clip in ids]
        return found

    def _of_their_video(self, cues: Sequence[Prediction]) -> Sequence[Prediction]:
        """Subtitles do not name their video, so their file's name does, unless the references have just one."""
        if len({clip.media for clip in self._clips}) == 1:
            return [cue._replace(id=self._clips[0].media) for cue in cues]
        if not (self._by_media(cues[0].id) or self._by_id(cues[0].id)):
            raise ReelcapError(f"the references have no video {cues[0].id!r}: name the subtitles after their video")
        return cues

    def _whole_file(self, name: str) -> str:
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

    def _window(self, window: Prediction, is_last: bool, is_only: bool, may_be_joined: bool) -> list[str]:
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
            return [self._whole_file(window.id)]
        remedy = "use the references' times" if any(map(_is_part, clips)) else "caption it without --window"
        raise ReelcapError(
            f"no reference is of {window.id} from {_span(window)}; it has {first_few(list(map(_span, clips)))}: "
            f"{remedy}, or build shards and use `reelcap evaluate`"
        )


class _PathIndex:
    """`clips/a/1.mp4` and `a/1.mp4` may be one file seen from two folders, so paths are compared from their ends."""

    def __init__(self, clips: Sequence[Clip], name_of: Callable[[Clip], str]) -> None:
        self._name_of = name_of
        self._whole, self._longer = (defaultdict[tuple[str, ...], list[Clip]](list) for _ in range(2))
        for clip in clips:
            parts, _ = _parts(name_of(clip))
            self._whole[parts].append(clip)
            for first in range(1, len(parts)):
                self._longer[parts[first:]].append(clip)

    def find(self, name: str) -> list[Clip]:
        """Return the clips of the file whose path shares the most with `name`. Raises if several files do."""
        parts, extension = _parts(name)
        shorter = (self._whole.get(parts[first:]) for first in range(1, len(parts)))
        found = self._whole.get(parts) or self._longer.get(parts) or next(filter(None, shorter), [])
        found = [clip for clip in found if _parts(self._name_of(clip))[1] == extension] or found
        if found:
            _only(name, list({self._name_of(clip): clip for clip in found}.values()))
        return found


def _parts(name: str) -> tuple[tuple[str, ...], str]:
    """A path's folders and stem, and its extension. Features such as `a.mp4.npy` are named after their media."""
    path, extension = canonical_path(name), ""
    for kinds in (FEATURE_EXTENSIONS, MEDIA_EXTENSIONS):
        stem, ending = splitext(path)
        if ending.lower() in kinds:
            path, extension = stem, ending.lower()
    return tuple(path.split("/")), extension


def _only(name: str, clips: Sequence[Clip]) -> Clip:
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


def _start(clip: Clip) -> float:
    return clip.start or 0.0


def _span(part: Clip | Prediction) -> str:
    return f"{part.start or 0:g} s to {'the end' if part.end is None else f'{part.end:g} s'}"
