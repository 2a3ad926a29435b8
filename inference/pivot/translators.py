"""Translators of plain sentences: a reelcap model, a Hugging Face model, or a file of ready translations."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from reelcap.base.errors import ReelcapError
from reelcap.base.files import sha256_of
from reelcap.base.storage import Address, Location, locate
from reelcap.base.storage.s3 import S3Path
from reelcap.base.text.normalisation import normalise, normalise_as_format_1
from reelcap.base.text.tags import canonical_lang, same_language
from reelcap.models.pretrained.translator import HuggingFaceTranslator, loading, other_languages

Kind = Literal["reelcap", "folder", "hub", "ready"]
_CONFIG = "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")


class Translator(Protocol):
    @property
    def lang(self) -> str:
        """The language that it writes."""

    def translate(self, sentences: Sequence[str], /) -> list[str]: ...


def open_translator(name: Address, source_lang: str, lang: str | None) -> Translator:
    """Load a translator, and raise if it lacks these languages. `lang` may be None only for a reelcap model."""
    kind, source_lang = translator_kind(name), canonical_lang(source_lang)
    lang = None if lang is None else canonical_lang(lang)
    if lang == source_lang:
        raise ReelcapError(f"the captions are in {lang} already: --lang names the language to translate into")
    if kind == "reelcap":
        return _reelcap_model(locate(name), source_lang, lang)
    if lang is None:
        raise ReelcapError(f"translator {name} needs the language to translate into: pass --lang, such as --lang zh")
    if kind == "ready":
        return ReadyTranslator(Path(str(name)), source_lang, lang)
    return HuggingFaceTranslator(str(name), source_lang, lang)


def open_serial_translator(name: Address | None, model_lang: str, lang: str | None) -> Translator | None:
    """Load the translator of a model's captions, if one is named. Raises if `lang` needs one and none is."""
    if name is not None:
        return open_translator(name, model_lang, lang)
    if lang is not None and not same_language(canonical_lang(lang), model_lang):
        raise ReelcapError(f"the model writes {model_lang}: --lang {lang} needs a --translator")
    return None


def translator_kind(name: Address) -> Kind:
    if isinstance(path := locate(name), S3Path):
        return "reelcap"
    if path.is_file():
        return "ready"
    if not path.exists():
        if _HUB_NAME.fullmatch(str(name)) and path.suffix.lower() not in _DATA_SUFFIXES:
            return "hub"
        raise ReelcapError(f"translator {name} does not exist: name a model folder, a hub model or a file")
    try:
        config = dict(json.loads((path / _CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError):
        config = {}
    if "format_version" in config:
        return "reelcap"
    if "model_type" in config:
        return "folder"
    if (path / "model" / _CONFIG).exists():
        raise ReelcapError(f"{path} is a run's folder; its model is {path / 'model'}")
    raise ReelcapError(f"{path} is not a translator: it needs the {_CONFIG} of a reelcap or Hugging Face model")


def translator_from_anywhere(name: Address | None) -> Address | None:
    """Name it so that a process in another working folder finds it."""
    return name if name is None or translator_kind(name) == "hub" else locate(name).absolute()


def translator_identity(name: Address) -> str:
    """Return a hub model's name and commit, or a hash of the content, which stays the same when the files move."""
    kind, path = translator_kind(name), locate(name)
    if kind == "hub":
        from huggingface_hub import hf_hub_download

        with loading(str(name)):
            return f"{name}@{Path(hf_hub_download(str(name), _CONFIG)).parent.name}"
    if kind == "ready":
        return sha256_of(path)
    files: list[Location] = sorted((f for f in path.iterdir() if f.is_file() and not f.name.startswith(".")), key=str)
    return hashlib.sha256(json.dumps({file.name: sha256_of(file) for file in files}).encode()).hexdigest()


def _reelcap_model(folder: Location, source_lang: str, lang: str | None) -> Translator:
    from reelcap.inference.translation import TranslationModel

    model = TranslationModel(folder)
    if model.needs_media:
        raise ReelcapError(f"{folder} needs a picture with each sentence: a translator must be a text-only model")
    if not (same_language(model.source_lang, source_lang) and same_language(model.lang, lang or model.lang)):
        raise other_languages(folder, (model.source_lang, model.lang), (source_lang, lang or model.lang))
    return model


class ReadyTranslator:
    """Looks sentences up in a file of translations, and raises if any is missing."""

    def __init__(self, path: Path, source_lang: str, lang: str) -> None:
        from reelcap.datasets.text.ready_translations import read_translations

        self.path, self.lang = path, lang
        self._exact = read_translations(path, source_lang, lang)
        # A captioner writes lower case without punctuation. Of sentences that differ only so, the first counts.
        # One of format 1 has no signs either.
        self._loose = {
            loosen(source): target
            for loosen in (normalise_as_format_1, normalise)
            for source, target in reversed(self._exact.items())
        } | {"": ""}

    def translate(self, sentences: Sequence[str]) -> list[str]:
        missing = [s for s in dict.fromkeys(sentences) if s not in self._exact and normalise(s) not in self._loose]
        if missing:
            raise ReelcapError(
                f"{self.path} lacks {len(missing)} of {len(set(sentences))} sentences, such as {missing[0][:200]!r}: "
                "add their translations, or use a model as --translator"
            )
        return [self._exact[s] if s in self._exact else self._loose[normalise(s)] for s in sentences]
