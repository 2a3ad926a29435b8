"""A Hugging Face sequence-to-sequence model as a translator. Each family is told the languages in its own way."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

import torch

from reelcap.base.errors import ReelcapError, explained
from reelcap.base.terminal import quiet_transformers
from reelcap.base.text.tags import language_tag, primary_language
from reelcap.models.precision import best_device

BATCH_SENTENCES = 32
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
    "zh-hant": ("Traditional Chinese", "zho_Hant"),
}
_MARIAN_CODES = {"zho_hans": "cmn_hans", "zho_hant": "cmn_hant", "arb_arab": "ara"}
# Asked for a script that its vocabulary lacks, T5 answers in German.
_COMMON_LETTERS = {"ar": "ا", "hi": "क", "ja": "の", "ko": "다", "th": "า", "zh": "人"}


class HuggingFaceTranslator:
    def __init__(self, name: str, source_lang: str, lang: str) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        self.name, self.lang = name, lang
        # Otherwise transformers asks a service on the hub to convert a model that has no safetensors.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        with loading(name), quiet_transformers():
            self._model, report = AutoModelForSeq2SeqLM.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, use_kernels=False, output_loading_info=True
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
            self._configure_t5(source_lang, lang)
        elif hasattr(self._tokenizer, "src_lang"):
            self._configure_language_tokens(source_lang, lang)
        elif self._model.config.model_type == "marian":
            self._configure_marian(source_lang, lang)

    def translate(self, sentences: Sequence[str]) -> list[str]:
        """Translate in batches of one length, so that neither padding nor the length limit depends on the others."""
        self._model.to(best_device())  # only now, so that opening a translator to check it takes no GPU
        found: dict[str, str] = {}
        with quiet_transformers():
            tokens = {s: self._tokenizer(self._prefix + s).input_ids for s in sorted(set(sentences)) if s.strip()}
            for _, group in groupby(sorted(tokens, key=lambda s: len(tokens[s])), key=lambda s: len(tokens[s])):
                alike = list(group)
                for start in range(0, len(alike), BATCH_SENTENCES):
                    batch = alike[start : start + BATCH_SENTENCES]
                    found.update(zip(batch, self._generate([tokens[s] for s in batch], batch[0]), strict=True))
        return [found.get(sentence, "") for sentence in sentences]

    def _generate(self, rows: list[list[int]], example: str) -> list[str]:
        length, max_length = len(rows[0]), getattr(self._model.config, "max_position_embeddings", 1024)
        if length > max_length:
            raise ReelcapError(f"{self.name} reads {max_length} tokens; {example[:60]!r}... has {length}: shorten it")
        ids = torch.tensor(rows, device=self._model.device)
        limit = {"max_length": min(3 * length + 16, max_length), "max_new_tokens": None}
        generated = self._model.generate(ids, attention_mask=torch.ones_like(ids), **limit, **self._options)
        skipped = {*self._tokenizer.all_special_ids, self._options.get("forced_bos_token_id")}
        texts = (self._tokenizer.decode([token for token in row if token not in skipped]) for row in generated.tolist())
        return [" ".join(text.split()) for text in texts]

    def _configure_t5(self, source_lang: str, lang: str) -> None:
        """Set the task prefix, which names the languages in words."""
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

    def _configure_language_tokens(self, source_lang: str, lang: str) -> None:
        """M2M100, NLLB and mBART have a token for each language."""
        nllb = {code: at for code, at in self._tokenizer.get_vocab().items() if re.fullmatch(r"\w{3}_[A-Z]\w{3}", code)}
        codes = getattr(self._tokenizer, "lang_code_to_id", nllb)

        def code_of(tag: str) -> str:
            exact = [code for code in codes if language_tag(code) == tag]
            exact = exact or [code for code in codes if code == _language(tag)[1]]
            if found := exact or [code for code in sorted(codes) if primary_language(code) == primary_language(tag)]:
                return found[0]
            raise ReelcapError(
                f"{self.name} has no language {tag}: use one of its codes, such as {min(codes, default='')}"
            )

        self._tokenizer.src_lang = code_of(source_lang)
        starts = type(self._tokenizer).__name__ == "MBartTokenizer"  # the others write it after their start token
        self._options["decoder_start_token_id" if starts else "forced_bos_token_id"] = codes[code_of(lang)]

    def _configure_marian(self, source_lang: str, lang: str) -> None:
        """Most Marian models have one pair of languages; those that write several take a mark such as >>fr<<."""
        pair = [getattr(self._tokenizer, side, None) or "?" for side in ("source_lang", "target_lang")]
        tags = {_base(code): _base(tag) for tag, (_, code) in _LANGUAGES.items()}
        pair = [tags.get(name, name) for name in pair]
        # Other long names may be those of families.
        sides = zip(pair, (source_lang, lang), strict=True)
        if any(len(has) == 2 and primary_language(has) != primary_language(asked) for has, asked in sides):
            raise other_languages(self.name, pair, (source_lang, lang))
        marks = {mark.strip("<>").lower(): mark for mark in getattr(self._tokenizer, "supported_language_codes", ())}
        marks = {language_tag(name).replace("-", "_"): mark for name, mark in marks.items()} | marks
        code = _language(lang)[1].lower()
        wanted = (lang.replace("-", "_"), _MARIAN_CODES.get(code), code, _base(lang), _base(code))
        if mark := next((marks[name] for name in wanted if name in marks), None):
            self._prefix = f"{mark} "
        elif marks and pair[1] != _base(lang):
            raise ReelcapError(
                f"{self.name} has no language {lang}: use one of its codes, such as {min(marks.values()).strip('<>')}"
            )


def _base(tag: str) -> str:
    return re.split("[-_]", tag)[0]


def _language(tag: str) -> tuple[str, str]:
    return _LANGUAGES.get(tag) or _LANGUAGES.get(_base(tag), ("", ""))


def other_languages(name: object, has: Sequence[str], asked: Sequence[str]) -> ReelcapError:
    return ReelcapError(
        f"{name} translates {' to '.join(has)}, not {' to '.join(asked)}: change --lang, or choose another --translator"
    )


def loading(name: str) -> AbstractContextManager[None]:
    remedy = "name a sequence-to-sequence model's folder or hub name, or a file of translations"
    return explained(f"cannot load translator {name}", remedy)
