"""Translators of plain sentences: a reelcap model, a Hugging Face model, or a file of ready translations."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol

from reelcap.datasets.clips import canonical_lang
from reelcap.datasets.tokenizer import normalise
from reelcap.errors import ReelcapError
from reelcap.files import sha256_of

Kind = Literal["reelcap", "folder", "hub", "ready"]
BATCH_SENTENCES = 32
_CONFIG = "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
# Each language's name for T5, and its code for NLLB.
_LANGUAGES = {
    "ar": ("Arabic", "arb_Arab"),
    "cs": ("Czech", "ces_Latn"),
    "de": ("German", "deu_Latn"),
    "en": ("English", "eng_Latn"),
    "es": ("Spanish", "spa_Latn"),
    "fr": ("French", "fra_Latn"),
    "hi": ("Hindi", "hin_Deva"),
    "id": ("Indonesian", "ind_Latn"),
    "it": ("Italian", "ita_Latn"),
    "ja": ("Japanese", "jpn_Jpan"),
    "ko": ("Korean", "kor_Hang"),
    "nl": ("Dutch", "nld_Latn"),
    "pl": ("Polish", "pol_Latn"),
    "pt": ("Portuguese", "por_Latn"),
    "ro": ("Romanian", "ron_Latn"),
    "ru": ("Russian", "rus_Cyrl"),
    "sv": ("Swedish", "swe_Latn"),
    "th": ("Thai", "tha_Thai"),
    "tr": ("Turkish", "tur_Latn"),
    "uk": ("Ukrainian", "ukr_Cyrl"),
    "vi": ("Vietnamese", "vie_Latn"),
    "zh": ("Chinese", "zho_Hans"),
    "zh-tw": ("Traditional Chinese", "zho_Hant"),
}
# Asked for a script that its vocabulary lacks, T5 answers in German.
_COMMON_LETTERS = {"ar": "ا", "hi": "क", "ja": "の", "ko": "다", "th": "า", "zh": "人"}


class Translator(Protocol):
    @property
    def lang(self) -> str:
        """The language that it writes."""

    def translate(self, sentences: Sequence[str], /) -> list[str]: ...


def open_translator(name: str | PathLike[str], source_lang: str, lang: str | None) -> Translator:
    """Only a reelcap model knows its target language, so only there may `lang` be None."""
    kind, source_lang = translator_kind(name), canonical_lang(source_lang)
    lang = None if lang is None else canonical_lang(lang)
    if lang == source_lang:
        raise ReelcapError(f"the captions are in {lang} already: --lang names the language to translate into")
    if kind == "reelcap":
        return _reelcap_model(Path(name), source_lang, lang)
    if lang is None:
        raise ReelcapError(f"translator {name} needs the language to translate into: pass --lang, such as --lang zh")
    if kind == "ready":
        return ReadyTranslator(Path(name), source_lang, lang)
    return HuggingFaceTranslator(str(name), source_lang, lang)


def translator_kind(name: str | PathLike[str]) -> Kind:
    path = Path(name)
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


def translator_identity(name: str | PathLike[str]) -> str:
    """A hub model's name and commit, or else a hash of the content, which stays the same when the files move."""
    kind, path = translator_kind(name), Path(name)
    if kind == "hub":
        from huggingface_hub import hf_hub_download

        with _loading(str(name)):
            return f"{name}@{Path(hf_hub_download(str(name), _CONFIG)).parent.name}"
    if kind == "ready":
        return sha256_of(path)
    files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    return hashlib.sha256(json.dumps({file.name: sha256_of(file) for file in files}).encode()).hexdigest()


def _reelcap_model(folder: Path, source_lang: str, lang: str | None) -> Translator:
    from reelcap.api.translation import TranslationModel

    model = TranslationModel(folder)
    if model.needs_media:
        raise ReelcapError(f"{folder} needs a picture with each sentence: a translator must be a text-only model")
    if (model.source_lang, model.lang) != (source_lang, lang or model.lang):
        raise _other_languages(folder, (model.source_lang, model.lang), (source_lang, lang or model.lang))
    return model


class ReadyTranslator:
    def __init__(self, path: Path, source_lang: str, lang: str) -> None:
        from reelcap.datasets.ready_translations import read_translations

        self.path, self.lang = path, lang
        self._exact = read_translations(path, source_lang, lang)
        # A captioner writes lower case without punctuation. Of sentences that differ only so, the first counts.
        self._loose = {normalise(source): target for source, target in reversed(self._exact.items())} | {"": ""}

    def translate(self, sentences: Sequence[str]) -> list[str]:
        missing = [s for s in dict.fromkeys(sentences) if s not in self._exact and normalise(s) not in self._loose]
        if missing:
            raise ReelcapError(
                f"{self.path} lacks {len(missing)} of {len(set(sentences))} sentences, such as {missing[0][:200]!r}: "
                "add their translations, or use a model as --translator"
            )
        return [self._exact[s] if s in self._exact else self._loose[normalise(s)] for s in sentences]


class HuggingFaceTranslator:
    def __init__(self, name: str, source_lang: str, lang: str) -> None:
        import torch
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        self.name, self.lang = name, lang
        # Otherwise transformers asks a service on the hub to convert a model that has no safetensors.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        with _loading(name), _silence():
            self._model, report = AutoModelForSeq2SeqLM.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            # transformers makes up whatever is missing.
            if report["missing_keys"]:
                raise ValueError(f"its weights lack {min(report['missing_keys'])}")
            if len(self._tokenizer.get_vocab().keys() - self._tokenizer.all_special_tokens) < 2:
                raise ValueError("it has no tokenizer files")
        self._prefix = ""
        self._options: dict[str, Any] = {"do_sample": False, "num_return_sequences": 1}
        if self._model.config.model_type in ("t5", "mt5", "umt5", "longt5"):
            self._set_task(source_lang, lang)
        elif hasattr(self._tokenizer, "src_lang"):
            self._set_codes(source_lang, lang)
        elif self._model.config.model_type == "marian":
            self._set_marian(source_lang, lang)

    def translate(self, sentences: Sequence[str]) -> list[str]:
        """A batch holds sentences of one length, so neither padding nor the length limit depends on the others."""
        from reelcap.models.precision import best_device

        self._model.to(best_device())  # only now, so that opening a translator to check it takes no GPU
        found: dict[str, str] = {}
        with _silence():
            tokens = {s: self._tokenizer(self._prefix + s).input_ids for s in sorted(set(sentences)) if s.strip()}
            for _, group in groupby(sorted(tokens, key=lambda s: len(tokens[s])), key=lambda s: len(tokens[s])):
                alike = list(group)
                for start in range(0, len(alike), BATCH_SENTENCES):
                    batch = alike[start : start + BATCH_SENTENCES]
                    found.update(zip(batch, self._generate([tokens[s] for s in batch], batch[0]), strict=True))
        return [found.get(sentence, "") for sentence in sentences]

    def _generate(self, rows: list[list[int]], example: str) -> list[str]:
        import torch

        length, most = len(rows[0]), getattr(self._model.config, "max_position_embeddings", 1024)
        if length > most:
            raise ReelcapError(f"{self.name} reads {most} tokens, and {example[:60]!r}... has {length}: shorten it")
        ids = torch.tensor(rows, device=self._model.device)
        limit = {"max_length": min(3 * length + 16, most), "max_new_tokens": None}
        written = self._model.generate(ids, attention_mask=torch.ones_like(ids), **limit, **self._options)
        skipped = {*self._tokenizer.all_special_ids, self._options.get("forced_bos_token_id")}
        texts = (self._tokenizer.decode([token for token in row if token not in skipped]) for row in written.tolist())
        return [" ".join(text.split()) for text in texts]

    def _set_task(self, source_lang: str, lang: str) -> None:
        """T5 is told in words."""
        tasks = getattr(self._model.config, "task_specific_params", None) or {}
        task = tasks.get(f"translation_{_base(source_lang)}_to_{_base(lang)}", {})
        self._options |= {key: task[key] for key in ("num_beams", "early_stopping") if key in task}
        names = [_language(tag)[0] for tag in (source_lang, lang)]
        if "prefix" not in task and not all(names):
            raise ReelcapError(
                f"{self.name} has no task for {source_lang} to {lang}: choose among {', '.join(_LANGUAGES)}, "
                "or another --translator"
            )
        self._prefix = task.get("prefix", f"translate {names[0]} to {names[1]}: ")
        for tag in (source_lang, lang):
            if self._tokenizer.unk_token_id in self._tokenizer(_COMMON_LETTERS.get(_base(tag), "")).input_ids:
                raise ReelcapError(f"{self.name} lacks the script of {tag}: choose another --translator")

    def _set_codes(self, source_lang: str, lang: str) -> None:
        """M2M100, NLLB and mBART have a token for each language."""
        nllb = {code: at for code, at in self._tokenizer.get_vocab().items() if re.fullmatch(r"\w{3}_[A-Z]\w{3}", code)}
        codes = getattr(self._tokenizer, "lang_code_to_id", nllb)

        def code_of(tag: str) -> str:
            exact = [code for code in codes if code.lower() == tag.replace("-", "_") or code == _language(tag)[1]]
            if found := exact or [code for code in sorted(codes) if _base(code) == _base(tag)]:
                return found[0]
            raise ReelcapError(
                f"{self.name} has no language {tag}: use one of its codes, such as {min(codes, default='')}"
            )

        self._tokenizer.src_lang = code_of(source_lang)
        starts = type(self._tokenizer).__name__ == "MBartTokenizer"  # the others write it after their start token
        self._options["decoder_start_token_id" if starts else "forced_bos_token_id"] = codes[code_of(lang)]

    def _set_marian(self, source_lang: str, lang: str) -> None:
        """Most Marian models have one pair of languages; those that write several take a mark such as >>fr<<."""
        own = [getattr(self._tokenizer, side, None) or "?" for side in ("source_lang", "target_lang")]
        # Longer names may be those of families.
        if any(len(has) == 2 and has != _base(asked) for has, asked in zip(own, (source_lang, lang), strict=True)):
            raise _other_languages(self.name, own, (source_lang, lang))
        marks = (f">>{code}<<" for code in (_base(lang), _base(_language(lang)[1])))
        known = getattr(self._tokenizer, "supported_language_codes", ())
        self._prefix = next((f"{mark} " for mark in marks if mark in known), "")


def _base(tag: str) -> str:
    return re.split("[-_]", tag)[0]


def _language(tag: str) -> tuple[str, str]:
    return _LANGUAGES.get(tag) or _LANGUAGES.get(_base(tag), ("", ""))


def _other_languages(name: object, own: Sequence[str], asked: Sequence[str]) -> ReelcapError:
    return ReelcapError(
        f"{name} translates {' to '.join(own)}, not {' to '.join(asked)}: change --lang, or choose another --translator"
    )


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file format, and the hub, has errors of its own
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise ReelcapError(
            f"cannot load translator {name} ({cause}): "
            "name a sequence-to-sequence model's folder or hub name, or a file of translations"
        ) from None


@contextmanager
def _silence() -> Iterator[None]:
    """Keep transformers' advice and progress bars off the terminal."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
