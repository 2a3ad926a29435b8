"""A run of format 1 stored no model card. It derived one from its recipe each time, by these rules."""

from collections.abc import Iterable, Mapping
from typing import Any

from reelcap.base.settings import VisualSpec
from reelcap.base.task import Task
from reelcap.base.text.content_words import commonest_content_words
from reelcap.base.text.normalisation import Style
from reelcap.base.text.tags import as_in_format_1, primary_language
from reelcap.models.card import ModelCard


def card_of_run(
    record: Mapping[str, Any], task: Task, visual: VisualSpec, captions: Iterable[str], start: ModelCard | None
) -> ModelCard:
    """`record` is the run's JSON, `captions` its training captions, and `start` the model that it fine-tunes."""
    recipe, lang, source_lang = record["recipe"], task.lang, task.source_lang
    data, model = recipe["data"], recipe["model"]
    unit = "subword" if record.get("language") else data["tokenizer"]
    source_unit = "subword" if data["tokenizer"] == "shards" else data["tokenizer"]
    processor: dict[str, Any] = {
        "style": "verbatim" if source_lang and unit != "word" else _style(unit, lang),
        "source_style": _style(source_unit, source_lang) if source_lang else "plain",
        "language": record.get("language"),
    }
    if start:
        kept = {"tags": True, "style": start.lang == lang, "source_style": start.source_lang == source_lang}
        processor |= {name: value for name, value in start.processor.items() if kept.get(name)}
    elif model["name"] == "xlsnet" and model["semantics"] in ("both", "tags"):
        processor["tags"] = commonest_content_words(captions, as_in_format_1(lang), model["tags"])
    return ModelCard(
        model=model,
        visual=visual,
        decode=recipe["decode"],
        lang=lang,
        scored_as=as_in_format_1(lang),
        source_lang=source_lang,
        mask_source=data["mask_source"],
        max_tokens=data["max_tokens"],
        processor=processor,
    )


def _style(unit: str, lang: str) -> Style:
    lang = primary_language(as_in_format_1(lang))
    if unit == "word":
        return "chinese_words" if lang == "zh" else "plain"
    return "unspaced" if unit != "shards" and lang in ("zh", "ja") else "plain"
