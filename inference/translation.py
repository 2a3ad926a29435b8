"""Translating sentences, with the pictures that they describe. This imports neither Ray, DeepSpeed nor MLflow."""

from collections.abc import Iterator, Sequence
from itertools import islice, repeat

from reelcap.base.errors import ReelcapError
from reelcap.base.paths import Addresses, Paths, as_locations, as_paths
from reelcap.base.storage import Address, locate
from reelcap.base.task import Example
from reelcap.base.text.normalisation import normalise
from reelcap.datasets.shards.samples import Streams
from reelcap.inference.generation import generate_captions
from reelcap.inference.media_reader import MediaReader
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import inference_batch
from reelcap.models.precision import best_device


class TranslationModel:
    """A translation model's folder, loaded once to translate many sentences."""

    def __init__(
        self,
        folder: Address,
        *,
        precision: str | None = None,
        samples: int | None = None,
        ensemble: Addresses | None = None,
    ) -> None:
        self._folder = locate(folder)
        self._model = Model.load(self._folder, best_device(), precision, as_locations(ensemble))
        card = self._model.card
        self._decode = card.decode.with_samples(samples)
        if not card.source_lang:
            raise ReelcapError(
                f"{folder} captions, and does not translate: use `reelcap caption`, or train a model that does"
            )
        self.source_lang, self.lang, self.needs_media = card.source_lang, card.lang, card.model.uses_media
        self._reader = MediaReader(card.visual, self._folder, self._model.policy.device) if self.needs_media else None

    def translate(
        self, texts: str | Sequence[str], media: Paths | None = None, *, beam: int | None = None
    ) -> list[str]:
        """One translation for each text. `media` is a file for each, or one for all; a text-only model ignores it."""
        texts = [texts] if isinstance(texts, str) else texts
        decode, size = self._decode.with_beam(beam), self._model.processor.batch_size
        for text in texts:
            if any("\ud800" <= character <= "\udfff" for character in text):  # how Python keeps undecodable bytes
                raise ReelcapError(f"{text[:40]!r} is not UTF-8 text")
            self._model.processor.check_prompt(text)
        clips, written = self._clips(len(texts), media), []
        for start in range(0, len(texts), size):
            examples = [Example("", text, []) for text in texts[start : start + size]]
            batch = inference_batch(self._model, list(islice(clips, len(examples))), examples)
            written += generate_captions(self._model, batch, decode)
        return [translation if normalise(text) else "" for text, translation in zip(texts, written, strict=True)]

    def _clips(self, count: int, media: Paths | None) -> Iterator[Streams]:
        if self._reader is None:
            return repeat({})
        paths = as_paths(media or [])
        if len(paths) not in (1, count):
            raise ReelcapError(
                f"{self._folder} translates with a picture: give one --media for each --text, or one for all"
            )
        clips = self._reader.read(paths)
        return repeat(next(clips)) if len(paths) == 1 else clips


def translate(
    model: Address,
    texts: str | Sequence[str],
    media: Paths | None = None,
    *,
    beam: int | None = None,
    precision: str | None = None,
    samples: int | None = None,
    ensemble: Addresses | None = None,
) -> list[str]:
    """One translation for each text, from a model folder."""
    translator = TranslationModel(model, precision=precision, samples=samples, ensemble=ensemble)
    return translator.translate(texts, media, beam=beam)
