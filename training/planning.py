"""Planning a run finds every mistake that can be known before a cluster starts."""

from pathlib import Path

from reelcap.datasets.content_words import commonest_content_words
from reelcap.datasets.reader import ShardFolder
from reelcap.errors import ReelcapError
from reelcap.eval.rewards import check_metrics
from reelcap.models.encoders.text_tower import check_text_tower
from reelcap.settings import LanguageSpec
from reelcap.storage import Location
from reelcap.training.finetuning import continued_card, starting_folder
from reelcap.training.language import plan_language
from reelcap.training.model_folder import ModelCard
from reelcap.training.recipe import Recipe
from reelcap.training.run import Run, RunRecord, changed_keys, run_record
from reelcap.training.text import (
    choose_languages,
    source_style,
    text_style,
)


def plan_run(recipe: Recipe, shards: ShardFolder, out: Location) -> Run:
    """Check that the recipe and the data fit each other. Nothing is written."""
    visual = shards.manifest.visual
    shards.shards("train")
    for split in shards.manifest.splits.keys() - {"test"}:
        shards.check_sizes(split)
    if visual.store == "features" and (recipe.encoder.tune in ("lora", "whole") or recipe.augment.is_on):
        key = "augment" if recipe.augment.is_on else "encoder.tune"
        raise ReelcapError(f"{key} needs shards built with --store frames; {shards.path} holds features")
    parts = ["language", *["resampler", "encoder"] * recipe.model.looks]
    if recipe.model.language_model and all(recipe.tuning(part, visual) == "frozen" for part in parts):
        raise ReelcapError("every part is frozen: set language.tune or resampler.tune to lora or whole")
    recipe.model.check_streams(visual.streams)
    if recipe.model.text_tower and not recipe.start_from:
        check_text_tower(recipe.model.text_tower, visual.encoder, recipe.model.regions)
    lang, source_lang = choose_languages(recipe, shards)
    if recipe.scst.steps:
        check_metrics(list(recipe.scst.reward_weights), lang)
    if recipe.data.glove and not Path(recipe.data.glove).is_file() and not (out / "checkpoints").exists():
        raise ReelcapError(f"cannot read data.glove={recipe.data.glove}: there is no such file")
    captions = (text for clip in shards.clips("train") for text in clip.captions.get(lang, []))
    text = recipe.data.model_copy(update={"tokenizer": "subword"}) if recipe.model.language_model else recipe.data
    card = ModelCard(
        model=recipe.model,
        visual=visual,
        lang=lang,
        max_tokens=recipe.data.max_tokens,
        decode=recipe.decode,
        style=text_style(text, lang, translation=bool(source_lang)),
        source_lang=source_lang,
        source_style=source_style(recipe.data, source_lang) if source_lang else "plain",
        mask_source=recipe.data.mask_source,
        tags=commonest_content_words(captions, lang, recipe.model.tag_count) if recipe.model.tag_count else (),
    )
    if start := starting_folder(recipe):
        card = continued_card(card, start, shards.path)
    if recipe.model.language_model:
        card.language = _stored_language(recipe, shards, out) or plan_language(card, shards, start)
    return Run(recipe, shards.path.absolute(), out.absolute(), card)


def _stored_language(recipe: Recipe, shards: ShardFolder, out: Location) -> LanguageSpec | None:
    """A run that resumes needs no download."""
    if not (out / RunRecord.FILE).exists():
        return None
    before = RunRecord.load(out)
    return None if changed_keys(before, run_record(recipe, shards)) else before.language
