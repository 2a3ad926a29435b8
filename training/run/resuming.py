"""A run that resumes keeps the settings and the rules for text that it began with, whatever today's defaults are."""

import json

from reelcap.base.storage import Location, locate
from reelcap.base.storage.folders import RUN
from reelcap.base.text.tags import is_format_1, same_language
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import read_card
from reelcap.models.card import ModelCard
from reelcap.models.format_1 import card_of_run
from reelcap.training.config.loading import revised_recipes
from reelcap.training.config.recipe import Recipe
from reelcap.training.config.sizing import sized
from reelcap.training.run.checkpoints import Checkpointer
from reelcap.training.run.record import HARMLESS_KEYS, RunRecord
from reelcap.training.run.run import Run
from reelcap.training.run.task import choose_task

# Format 1 stored a number for each of these, from a default or a packaged recipe, where today's leave them unset.
_LIMITS = ("min_count", "max_vocabulary", "max_tokens")


def resumed_run(recipe: Recipe, clips: int, shards: ShardFolder, out: Location) -> Run | None:
    """Return the run in `out`, if it has a checkpoint, and `recipe` and `shards` are its own. It downloads nothing."""
    state = Checkpointer(out / "checkpoints", recipe.checkpoint.keep).latest() if RUN.recognises(out) else None
    if state is None:
        return None
    record = RunRecord.load(out)
    recipe = sized(recipe, clips, record.recipe)
    now, then = recipe.data, record.recipe.data
    kept = [key for key in ("lang", "source_lang") if same_language(getattr(now, key), getattr(then, key))]
    if began_in_format_1 := state.step and (record.card is None or is_format_1(record.card.scored_as)):
        kept += [key for key in _LIMITS if getattr(now, key) is None]
    recipe = recipe.model_copy(update={"data": now.model_copy(update={key: getattr(then, key) for key in kept})})
    if began_in_format_1 and _differs_by_revision(record, recipe):
        harmless = (key.rstrip(".") for key in HARMLESS_KEYS)
        recipe = record.recipe.model_copy(update={key: getattr(recipe, key) for key in harmless})
    if record.changes(recipe, shards):
        return None
    card = record.card or _format_1_card(recipe, shards, out)
    return Run(recipe, shards.path.absolute(), out.absolute(), card, record.text_warnings)


def _differs_by_revision(record: RunRecord, recipe: Recipe) -> bool:
    """Whether a change to one packaged recipe explains all that differs from the stored one."""
    keys = record.changed_keys(recipe)

    def values(of: Recipe) -> list[object]:
        return list(map(of.flat().get, keys))

    return any((values(old), values(new)) == (values(record.recipe), values(recipe)) for old, new in revised_recipes())


def _format_1_card(recipe: Recipe, shards: ShardFolder, out: Location) -> ModelCard:
    task, start = choose_task(recipe, shards), read_card(locate(recipe.start_from)) if recipe.start_from else None
    captions = (text for clip in shards.clips("train") for text in clip.captions.get(task.lang, []))
    return card_of_run(json.loads((out / RunRecord.FILE).read_bytes()), task, shards.manifest.visual, captions, start)
