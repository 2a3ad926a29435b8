"""The processor of a Captioner that writes with a pretrained language model, and so with its tokenizer."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.models.captioner.processor import CaptionerProcessor, TextSpec
from reelcap.models.config import DataConfig
from reelcap.models.decoding import Vocabulary
from reelcap.models.pretrained.language_model import LanguageSpec, cached_language_model
from reelcap.models.pretrained.tokenizer import PretrainedTokenizer
from reelcap.models.processor import Corpus

if TYPE_CHECKING:
    from reelcap.models.card import ModelCard

TOKENIZER = "tokenizer.json"


@dataclass(frozen=True, kw_only=True)
class LanguageVocabulary(Vocabulary):
    language: LanguageSpec


class LanguageTextSpec(TextSpec):
    language: LanguageSpec


class LanguageModelProcessor(CaptionerProcessor):
    """The tokenizer gets the text as it was written."""

    Spec = LanguageTextSpec
    spec: LanguageTextSpec

    @classmethod
    def with_new_tokenizers(cls, card: "ModelCard", config: DataConfig, corpus: Corpus, start: Self | None) -> Self:
        """With `model.vocabulary=captions`, it may write the corpus's tokens, after any that `start` could."""
        model: Any = card.model
        language, stored = (
            (start.spec.language, start.tokenizer.model) if start else cached_language_model(model.language)[:2]
        )
        tokens = None
        if model.vocabulary != "whole":
            used = PretrainedTokenizer(stored, "verbatim", ()).published_ids(corpus.targets) - set(language.reserved)
            before = language.tokens or ()
            tokens = (*before, *sorted(used - set(before)))
        language = language.model_copy(update={"tokens": tokens})
        return cls._of(card, LanguageTextSpec(style="verbatim", source_style="verbatim", language=language), stored)

    @classmethod
    def load(cls, card: "ModelCard", folder: Location) -> Self:
        spec = LanguageTextSpec.model_validate(card.processor)
        try:
            return cls._of(card, spec, (folder / TOKENIZER).read_bytes())
        except (OSError, ValueError):
            raise ReelcapError(f"{folder / TOKENIZER} is missing or is not a tokenizer") from None

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.tokenizer.model}

    @property
    def vocabulary(self) -> LanguageVocabulary:
        return LanguageVocabulary(**asdict(super().vocabulary), language=self.spec.language)

    @classmethod
    def _of(cls, card: "ModelCard", spec: LanguageTextSpec, stored: bytes) -> Self:
        source = (
            PretrainedTokenizer(stored, spec.source_style, spec.language.source_ids()) if card.source_lang else None
        )
        return cls(card, spec, PretrainedTokenizer(stored, spec.style, spec.language.target_ids()), source)
