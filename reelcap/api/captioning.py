"""Captioning raw files. This imports neither Ray, DeepSpeed nor MLflow."""

from collections.abc import Iterator
from itertools import islice

from reelcap.api.media_reader import MediaReader
from reelcap.api.paths import Paths, as_paths
from reelcap.api.serial import open_serial_translator
from reelcap.errors import ReelcapError
from reelcap.models.beam import MAX_BEAM
from reelcap.models.interface import Visuals
from reelcap.models.precision import best_device
from reelcap.storage import Address, locate
from reelcap.training.model_folder import Candidate, Model
from reelcap.training.prediction import batch_size, model_input


class CaptionModel:
    """A model folder, loaded once to caption many files. A `translator` puts its captions into `lang`."""

    def __init__(
        self,
        folder: Address,
        *,
        translator: Address | None = None,
        lang: str | None = None,
        precision: str | None = None,
    ) -> None:
        folder = locate(folder)
        self._model = Model.load(folder, best_device(), precision)
        card = self._model.card
        if card.source_lang:
            raise ReelcapError(f"{folder} translates {card.source_lang} to {card.lang}: use `reelcap translate`")
        self._translator = open_serial_translator(translator, card.lang, lang)
        self._reader = MediaReader(card.visual, folder, self._model.network.device)

    def caption(self, media: Paths, *, beam: int | None = None) -> list[str]:
        """One caption for each video or image. `beam` defaults to the recipe's."""
        decode = self._model.card.decode.with_beam(beam)
        captions = [text for visuals in self._batches(media) for text in self._model.write(visuals, decode)]
        return self._translator.translate(captions) if self._translator else captions

    def candidates(self, media: Paths, best: int, *, beam: int | None = None) -> list[list[Candidate]]:
        """The `best` captions of each file with their tokens' probabilities. The beam is at least that wide."""
        if not 1 <= best <= MAX_BEAM:
            raise ReelcapError(f"--best is between 1 and {MAX_BEAM}, not {best}")
        if self._translator:
            raise ReelcapError("--best gives the probabilities of the model's own words, so it takes no --translator")
        decode = self._model.card.decode.with_beam(beam)
        decode = decode.with_beam(max(best, decode.beam))
        return [found for visuals in self._batches(media) for found in self._model.candidates(visuals, decode, best)]

    def _batches(self, media: Paths) -> Iterator[Visuals]:
        clips = self._reader.read(as_paths(media))
        while batch := list(islice(clips, batch_size(self._model))):
            yield model_input(self._model, batch)


def caption(
    model: Address,
    media: Paths,
    *,
    beam: int | None = None,
    translator: Address | None = None,
    lang: str | None = None,
    precision: str | None = None,
) -> list[str]:
    """One caption for each video or image, from a model folder."""
    return CaptionModel(model, translator=translator, lang=lang, precision=precision).caption(media, beam=beam)
