"""Planning a run finds every mistake that can be known before a cluster starts."""

from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.text import language_tag
from reelcap.base.text.content_words import commonest_content_words
from reelcap.base.text.scripts import scored_language
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.rewards import check_metrics
from reelcap.inference.model_folder import MAX_SOURCE_TOKENS, ModelCard, read_card
from reelcap.models.encoders.text_tower import check_text_tower
from reelcap.training.config.recipe import MOST_TOKENS, Recipe
from reelcap.training.finetuning import continued_card, starting_folder
from reelcap.training.language import plan_language
from reelcap.training.limits import Coverage
from reelcap.training.run.resuming import resumed_run
from reelcap.training.run.run import Run
from reelcap.training.text import (
    TrainingText,
    check_spellings,
    choose_languages,
    choose_styles,
    new_tokenizers,
    training_text,
)

_Planned = tuple[ModelCard, tuple[str, ...]]  # with warnings about the text that it leaves out


def plan_run(recipe: Recipe, shards: ShardFolder, out: Location) -> Run:
    """Check that the recipe and the data fit each other, and choose the limits that it leaves unset.

    Nothing is written.
    """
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
    run = resumed_run(recipe, shards, out)
    if run is None:
        if recipe.data.glove and not Path(recipe.data.glove).is_file():
            raise ReelcapError(f"cannot read data.glove={recipe.data.glove}: there is no such file")
        run = Run(recipe, shards.path.absolute(), out.absolute(), *_new_card(recipe, shards))
    if recipe.scst.steps:
        check_metrics(list(recipe.scst.reward_weights), run.card.tokenize_as)
    return run


def _new_card(recipe: Recipe, shards: ShardFolder) -> _Planned:
    lang, source_lang = choose_languages(recipe, shards)
    check_spellings(shards, lang, source_lang)
    text, start, count = training_text(shards, lang, source_lang), starting_folder(recipe), recipe.model.tag_count
    scored_as = scored_language(language_tag(lang), text.targets)
    style, source_style = choose_styles(recipe, lang, source_lang, text)
    card = ModelCard(
        model=recipe.model,
        visual=shards.manifest.visual,
        lang=lang,
        scored_as=scored_as,
        max_tokens=MOST_TOKENS,
        decode=recipe.decode,
        style=style,
        source_lang=source_lang,
        source_style=source_style,
        mask_source=recipe.data.mask_source,
        tags=commonest_content_words(text.targets, scored_as, count) if count else (),
    )
    if start:
        card = continued_card(card, start, shards.path)
    if recipe.model.language_model:
        card.language = plan_language(card, text.targets, start)
    return _with_limits(card, recipe, shards, text)


def _with_limits(card: ModelCard, recipe: Recipe, shards: ShardFolder, text: TrainingText) -> _Planned:
    """Give the card room for the training text. Raises if the recipe's own limits would discard most of it."""
    start = starting_folder(recipe)
    before = read_card(start) if start else None
    tokenizer, source_tokenizer = new_tokenizers(recipe.data, card, shards, text, start)
    targets = Coverage.measure(tokenizer, text.targets)
    card.max_tokens = recipe.data.max_tokens or max(targets.room, before.max_tokens if before else 0)
    if not recipe.data.max_tokens:
        card.usual_tokens = max(targets.usual_room, before.decode_tokens if before else 0)
    targets.check(card.max_tokens)
    warnings = list(targets.warnings(card.max_tokens))
    if source_tokenizer:
        sources = Coverage.measure(source_tokenizer, text.sources)
        card.max_source_tokens = max(sources.room, before.max_source_tokens if before else MAX_SOURCE_TOKENS)
        sources.check(card.max_source_tokens, "text to translate")
        warnings += sources.warnings(card.max_source_tokens, "source")
    return card, tuple(warnings)
