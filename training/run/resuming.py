"""A run that resumes keeps the limits and the rules for text that it began with, whatever today's defaults are."""

from reelcap.base.storage import Location
from reelcap.base.storage.folders import RUN
from reelcap.base.text.content_words import commonest_content_words
from reelcap.base.text.normalisation import Style
from reelcap.base.text.tags import as_in_format_1, primary_language, same_language
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import ModelCard, read_card
from reelcap.training.config.recipe import Recipe
from reelcap.training.finetuning import starting_folder
from reelcap.training.run.checkpoints import Checkpoints
from reelcap.training.run.run import Run, RunRecord, changed_keys, run_record
from reelcap.training.text import choose_languages

# Format 1 stored a number for each of these, from a default or a packaged recipe, where today's leave them unset.
_LIMITS = ("min_count", "max_vocabulary", "max_tokens")


def resumed_run(recipe: Recipe, shards: ShardFolder, out: Location) -> Run | None:
    """The run in `out`, if it has a checkpoint, and `recipe` and `shards` are its own. It downloads nothing."""
    position = Checkpoints(out / "checkpoints", recipe.checkpoint.keep).latest() if RUN.recognises(out) else None
    if position is None:
        return None
    before = RunRecord.load(out)
    now, then = recipe.data, before.recipe.data
    kept = [key for key in ("lang", "source_lang") if same_language(getattr(now, key), getattr(then, key))]
    if position.step and not (before.card and before.card.scored_as):
        kept += [key for key in _LIMITS if getattr(now, key) is None]
    recipe = recipe.model_copy(update={"data": now.model_copy(update={key: getattr(then, key) for key in kept})})
    if changed_keys(before, run_record(recipe, shards)):
        return None
    card = before.card or _format_1_card(before, shards)
    return Run(recipe, shards.path.absolute(), out.absolute(), card, before.text_warnings)


def _format_1_card(record: RunRecord, shards: ShardFolder) -> ModelCard:
    """Format 1 stored no card, and derived it from the recipe like this."""
    recipe, data = record.recipe, record.recipe.data
    lang, source_lang = choose_languages(recipe, shards)
    unit = "subword" if recipe.model.language_model else data.tokenizer
    source_unit = "subword" if data.tokenizer == "shards" else data.tokenizer
    captions = (text for clip in shards.clips("train") for text in clip.captions.get(lang, []))
    count = recipe.model.tag_count
    card = ModelCard(
        model=recipe.model,
        visual=shards.manifest.visual,
        lang=lang,
        max_tokens=data.max_tokens,
        decode=recipe.decode,
        style="verbatim" if source_lang and unit != "word" else _format_1_style(unit, lang),
        source_lang=source_lang,
        source_style=_format_1_style(source_unit, source_lang) if source_lang else "plain",
        mask_source=data.mask_source,
        tags=commonest_content_words(captions, as_in_format_1(lang), count) if count else (),
        language=record.language,
    )
    if folder := starting_folder(recipe):
        start = read_card(folder)
        card.tags = start.tags
        card.style = start.style if start.lang == lang else card.style
        card.source_style = start.source_style if start.source_lang == source_lang else card.source_style
    return card


def _format_1_style(unit: str, lang: str) -> Style:
    lang = primary_language(as_in_format_1(lang))
    if unit == "word":
        return "chinese_words" if lang == "zh" else "plain"
    return "unspaced" if unit != "shards" and lang in ("zh", "ja") else "plain"
