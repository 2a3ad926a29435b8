"""Captioning raw files. This imports neither Ray, DeepSpeed nor MLflow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.paths import Addresses, Paths, as_locations, as_paths
from reelcap.base.storage import Address, locate
from reelcap.datasets.media.features import FEATURE_EXTENSIONS
from reelcap.datasets.media.files import MEDIA_EXTENSIONS, MediaError, files_under
from reelcap.datasets.media.loading import media_seconds
from reelcap.inference.generation import Candidate, candidates, generate_captions
from reelcap.inference.media_reader import MediaReader
from reelcap.inference.model_folder import Model
from reelcap.inference.pivot.translators import open_serial_translator
from reelcap.inference.prediction import inference_batch
from reelcap.models.batch import Batch
from reelcap.models.decoding.beam import MAX_BEAM, DecodeConfig
from reelcap.models.precision import best_device

MIN_WINDOW_SECONDS = 0.1


@dataclass(frozen=True)
class Description:
    """The caption of a file or, with `start` and `end` in seconds, of a part of it. Without one, `error` says why."""

    media: str
    caption: str | None = None
    start: float | None = None
    end: float | None = None
    error: str | None = None
    best: list[Candidate] | None = None


class CaptionModel:
    """A model folder, a hub name or a transformers folder, loaded once to caption many files.

    A `translator` puts its captions into `lang`. `prompt` and `frames` replace a hub model's own.
    """

    def __init__(
        self,
        folder: Address,
        *,
        translator: Address | None = None,
        lang: str | None = None,
        precision: str | None = None,
        samples: int | None = None,
        ensemble: Addresses | None = None,
        prompt: str | None = None,
        frames: int | None = None,
    ) -> None:
        folder = locate(folder)
        self._model = Model.load(folder, best_device(), precision, as_locations(ensemble), prompt=prompt, frames=frames)
        card = self._model.card
        self._decode, self._asked_for_samples = card.decode.with_samples(samples), bool(samples)
        if card.task.translates:
            raise ReelcapError(f"{folder} translates into {card.lang}: use `reelcap translate`")
        self._translator = open_serial_translator(translator, card.lang, lang)
        self._reader = MediaReader(card.visual, folder, self._model.policy.device)

    def caption(self, media: Paths, *, beam: int | None = None) -> list[str]:
        """One caption for each video or image. `beam` defaults to the recipe's."""
        decode = self._decode.with_beam(beam)
        captions = [text for batch in self._batches(media) for text in generate_captions(self._model, batch, decode)]
        return self._translated(captions)

    def candidates(self, media: Paths, best: int, *, beam: int | None = None) -> list[list[Candidate]]:
        """The `best` captions of each file with their tokens' probabilities. The beam is at least that wide."""
        decode = self._decoding(beam, best)
        return [found for batch in self._batches(media) for found in candidates(self._model, batch, decode, best)]

    def describe(
        self, media: Paths, *, window: float | None = None, beam: int | None = None, best: int | None = None
    ) -> Iterator[Description]:
        """Caption files and whole folders, going on past those that cannot be read.

        With `window`, a video gets a caption for about every so many seconds. `best` adds the candidates.
        """
        decode = self._decoding(beam, best)
        if window is not None and not window >= MIN_WINDOW_SECONDS:
            raise ReelcapError(f"--window is at least {MIN_WINDOW_SECONDS} seconds, not {window}")
        if window and self._model.card.visual.is_imported:
            raise ReelcapError("--window needs a model that reads video, and this one reads imported features")
        given = [media] if isinstance(media, str) else media if isinstance(media, list | tuple) else as_paths(media)
        parts = [part for name in given for file in self._files(str(name)) for part in _parts(file, window)]
        return self._described(parts, decode, best)

    def _described(self, parts: list[Description], decode: DecodeConfig, best: int | None) -> Iterator[Description]:
        read = self._reader.read_parts((Path(part.media), (part.start, part.end)) for part in parts if not part.error)
        size = self._model.processor.batch_size
        for first in range(0, len(parts), size):
            batch, clips = parts[first : first + size], {}
            for at in (at for at, part in enumerate(batch) if not part.error):
                if isinstance(streams := next(read), MediaError):
                    batch[at] = replace(batch[at], error=streams.reason)
                else:
                    clips[at] = streams
            if clips:
                inputs = inference_batch(self._model, list(clips.values()))
                found = candidates(self._model, inputs, decode, best) if best else None
                texts = [own[0].caption for own in found] if found else generate_captions(self._model, inputs, decode)
                for row, (at, text) in enumerate(zip(clips, self._translated(texts), strict=True)):
                    batch[at] = replace(batch[at], caption=text, best=found[row] if found else None)
            yield from batch

    def _files(self, name: str) -> list[Description]:
        if not name or not Path(name).is_dir():
            return [Description(name)]
        kinds = FEATURE_EXTENSIONS if self._model.card.visual.is_imported else MEDIA_EXTENSIONS
        found = [Description(str(file)) for file in files_under(Path(name)) if file.suffix.lower() in kinds]
        return found or [Description(name, error=f"the folder holds no {', '.join(kinds[:2])} or similar files")]

    def _decoding(self, beam: int | None, best: int | None) -> DecodeConfig:
        decode = self._decode.with_beam(beam)
        if best is None:
            return decode
        check_range("--best", best, 1, MAX_BEAM)
        if self._asked_for_samples:
            raise ReelcapError("--best lists the sentences of beam search, so it takes no --samples")
        if self._translator:
            raise ReelcapError("--best gives the probabilities of the model's own words, so it takes no --translator")
        return decode.with_beam(max(best, decode.beam))

    def _translated(self, captions: list[str]) -> list[str]:
        return self._translator.translate(captions) if self._translator else captions

    def _batches(self, media: Paths) -> Iterator[Batch]:
        clips = self._reader.read(as_paths(media))
        while batch := list(islice(clips, self._model.processor.batch_size)):
            yield inference_batch(self._model, batch)


def _parts(file: Description, window: float | None) -> list[Description]:
    """A rest of under half a window joins the last one."""
    try:
        seconds = media_seconds(Path(file.media)) if window and not file.error else None
    except MediaError as error:
        return [replace(file, error=error.reason)]
    if not (window and seconds):
        return [file]
    starts = [0.0, *(number * window for number in range(1, round(seconds / window)))]
    return [replace(file, start=round(start, 3), end=round(end, 3)) for start, end in pairwise([*starts, seconds])]


def caption(
    model: Address,
    media: Paths,
    *,
    beam: int | None = None,
    translator: Address | None = None,
    lang: str | None = None,
    precision: str | None = None,
    samples: int | None = None,
    ensemble: Addresses | None = None,
    prompt: str | None = None,
    frames: int | None = None,
) -> list[str]:
    """One caption for each video or image, from a model folder."""
    return CaptionModel(
        model,
        translator=translator,
        lang=lang,
        precision=precision,
        samples=samples,
        ensemble=ensemble,
        prompt=prompt,
        frames=frames,
    ).caption(media, beam=beam)
