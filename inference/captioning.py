"""Captioning raw files. This imports neither Ray, DeepSpeed nor MLflow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch

from reelcap.base.errors import ReelcapError, check_range
from reelcap.base.files import write_file
from reelcap.base.paths import Addresses, Paths, as_locations, as_names, as_paths
from reelcap.base.storage import Address, locate
from reelcap.datasets.archive.listing import list_media
from reelcap.datasets.archive.parts import Part, PartDecoder
from reelcap.datasets.media.cutting import Cutting
from reelcap.datasets.shards.prefetch import DECODE_THREADS
from reelcap.datasets.shards.writer import clips_ahead
from reelcap.eval.metrics.fluency import loops
from reelcap.eval.text.tokenize import tokenize
from reelcap.inference.description import Candidate, Description
from reelcap.inference.generation import Generated, generate, generate_captions
from reelcap.inference.media_reader import MediaReader
from reelcap.inference.model_folder import Model
from reelcap.inference.pivot.translators import open_serial_translator
from reelcap.inference.prediction import inference_batch
from reelcap.models.batch import Batch
from reelcap.models.card import ModelCard
from reelcap.models.decoding.beam import MAX_BEAM, DecodeConfig
from reelcap.models.precision import best_device

Described = tuple[Part, Description]  # the part has lost its pixels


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
        self.card, self.batch_size = self._model.card, self._model.processor.batch_size
        self._samples, self._name = samples, str(folder)
        choose_decoding(self.card, self._name, samples=samples)
        self._translator = open_serial_translator(translator, self.card.lang, lang)
        self._reader = MediaReader(self.card.visual, folder, self._model.policy.device)

    def caption(self, media: Paths, *, beam: int | None = None) -> list[str]:
        """One caption for each video or image. `beam` defaults to the recipe's."""
        decode = self._decoding(beam, None)
        captions = [text for batch in self._batches(media) for text in generate_captions(self._model, batch, decode)]
        return self._translated(captions)

    def candidates(self, media: Paths, best: int, *, beam: int | None = None) -> list[list[Candidate]]:
        """The `best` captions of each file with their tokens' probabilities. The beam is at least that wide."""
        decode = self._decoding(beam, best)
        return [one.best or [] for batch in self._batches(media) for one in generate(self._model, batch, decode, best)]

    def describe(
        self,
        media: Addresses,
        *,
        window: float | None = None,
        shots: bool = False,
        min_shot: float | None = None,
        max_shot: float | None = None,
        beam: int | None = None,
        best: int | None = None,
    ) -> Iterator[Description]:
        """Caption files, folders, S3 prefixes, tables of paths and tars, going on past files that cannot be read.

        A video gets a caption for each of its `shots`, or for about every `window` seconds. `best` adds the candidates.
        """
        self._decoding(beam, best)
        decoder = PartDecoder(self.card.visual, self.batch_size, Cutting.choose(window, shots, min_shot, max_shot))
        jobs = decoder.jobs(list_media(as_names(media), decoder.extensions))
        batches = decoder.batches(jobs, DECODE_THREADS, clips_ahead(self.card.visual))
        return (description for parts in batches for _, description in self.describe_parts(parts, beam, best))

    def describe_parts(self, parts: Sequence[Part], beam: int | None, best: int | None) -> list[Described]:
        """Caption one batch. A part that was saved as a clip gets its caption in a text file beside it."""
        decode, clips = self._decoding(beam, best), [self._reader.streams(part.pixels) for part in parts if part.pixels]
        try:
            batch = inference_batch(self._model, clips) if clips else None
        except ValueError as error:  # as Qwen-VL's processor raises for a very thin picture
            if len(parts) == 1:
                refused = replace(parts[0], pixels=None, error=f"the model's processor refuses it: {error}")
                return [(refused, _failure(refused))]
            return [described for part in parts for described in self.describe_parts([part], beam, best)]
        try:
            generated = generate(self._model, batch, decode, best) if batch else []
        except torch.OutOfMemoryError:
            raise ReelcapError("the GPU is out of memory: lower --frames, --beam or --samples") from None
        written = zip(generated, self._translated([one.caption for one in generated]), strict=True)
        return [
            (replace(part, pixels=None), self._row(part, *next(written)) if part.pixels else _failure(part))
            for part in parts
        ]

    def _row(self, part: Part, generated: Generated, caption: str) -> Description:
        (start, end), (width, height, seconds, fps) = part.span, part.info or (None,) * 4
        if part.saved_as and not (text := part.saved_as.with_suffix(".txt")).is_file():  # it may have been corrected
            write_file(text, f"{caption}\n".encode())
        return Description(
            part.job.file.media,
            caption,
            start,
            end,
            best=generated.best,
            shot=part.number if part.is_shot else None,
            duration=seconds and round((end or seconds) - (start or 0), 3),
            width=width,
            height=height,
            fps=fps and round(fps, 3),
            confidence=round(generated.confidence, 3),
            loops=loops(tokenize(generated.caption, self.card.lang).split()),
            truncated=generated.truncated,
            model=self._name,
            prompt=getattr(self.card.model, "prompt", None) if self.card.model.reads_prompts else None,
            saved_as=str(part.saved_as) if part.saved_as else None,
        )

    def _decoding(self, beam: int | None, best: int | None) -> DecodeConfig:
        options = {"beam": beam, "samples": self._samples, "best": best}
        return choose_decoding(self.card, self._name, **options, has_translator=bool(self._translator))

    def _translated(self, captions: list[str]) -> list[str]:
        return self._translator.translate(captions) if self._translator else captions

    def _batches(self, media: Paths) -> Iterator[Batch]:
        clips = self._reader.read(as_paths(media))
        while batch := list(islice(clips, self.batch_size)):
            yield inference_batch(self._model, batch)


def choose_decoding(
    card: ModelCard,
    name: str,
    *,
    beam: int | None = None,
    samples: int | None = None,
    best: int | None = None,
    has_translator: bool = False,
) -> DecodeConfig:
    """Raises ReelcapError if the model does not caption, or the options do not go together."""
    if card.task.translates:
        raise ReelcapError(f"{name} translates into {card.lang}: use `reelcap translate`")
    decode = card.decode.with_samples(samples).with_beam(beam)
    if best is None:
        return decode
    check_range("--best", best, 1, MAX_BEAM)
    if samples:
        raise ReelcapError("--best lists the sentences of beam search, so it takes no --samples")
    if has_translator:
        raise ReelcapError("--best gives the probabilities of the model's own words, so it takes no --translator")
    return decode.with_beam(max(best, decode.beam))


def _failure(part: Part) -> Description:
    return Description(part.job.file.media, None, *part.span, error=part.error)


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
