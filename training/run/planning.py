"""Planning a run finds every mistake that can be known before a cluster starts."""

from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import VisualSpec
from reelcap.base.storage import Location, locate
from reelcap.base.text.scripts import scored_language
from reelcap.base.text.tags import language_tag
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.rewards import check_metrics
from reelcap.inference.model_folder import load_processor, read_card
from reelcap.models.card import ModelCard
from reelcap.models.processor import Processor
from reelcap.models.registry import model_class, policy_class
from reelcap.training.config.loading import SAME_MODEL
from reelcap.training.config.recipe import Recipe
from reelcap.training.config.sizing import sized
from reelcap.training.judges.pictures import check_pictures
from reelcap.training.run.resuming import resumed_run
from reelcap.training.run.run import Run
from reelcap.training.run.statistics import TrainingText
from reelcap.training.run.task import check_spellings, choose_task


def plan_run(recipe: Recipe, shards: ShardFolder, out: Location) -> Run:
    """Check that the recipe and the data fit each other, and choose the limits that it leaves unset.

    Nothing is written.
    """
    clips = sum(shard.count for shard in shards.shards("train"))
    for split in shards.manifest.splits.keys() - {"test"}:
        shards.check_sizes(split)
    _check_tuning(recipe, shards)
    recipe.model.check_shards(shards.manifest.visual, is_new=not recipe.start_from)
    run = resumed_run(recipe, clips, shards, out) or _new_run(sized(recipe, clips), shards, out)
    if run.recipe.scst.steps:
        check_metrics(list(recipe.scst.reward_weights), run.card.scored_as)
    if run.judges(run.recipe.judged_scores).clip_model:
        check_pictures(shards)
    return run


def _check_tuning(recipe: Recipe, shards: ShardFolder) -> None:
    visual, model = shards.manifest.visual, recipe.model
    if visual.store == "features" and (recipe.encoder.tune in ("lora", "whole") or recipe.augment.is_on):
        key = "augment" if recipe.augment.is_on else "encoder.tune"
        raise ReelcapError(f"{key} needs shards built with --store frames; {shards.path} holds features")
    own = list(filter(model.uses_group, model.own_parts))
    if own and all(
        recipe.tuning(part, visual) == "frozen" for part in ([*own, "encoder"] if model.uses_media else own)
    ):
        raise ReelcapError(f"every part is frozen: set {' or '.join(f'{part}.tune' for part in own)} to lora or whole")


def _new_run(recipe: Recipe, shards: ShardFolder, out: Location) -> Run:
    if recipe.data.glove and not Path(recipe.data.glove).is_file():
        raise ReelcapError(f"cannot read data.glove={recipe.data.glove}: there is no such file")
    check_spellings(shards, task := choose_task(recipe, shards)._replace(by_prompt=recipe.model.reads_prompts))
    corpus = TrainingText(shards, task).corpus
    card = ModelCard(
        model=recipe.model,
        visual=shards.manifest.visual,
        decode=recipe.decode,
        scored_as=scored_language(language_tag(task.lang), corpus.targets.summary.spread),
        mask_source=recipe.data.mask_source,
        lang=task.lang,
        source_lang=task.source_lang,
    )
    start = _starting_processor(card, locate(recipe.start_from), shards.path) if recipe.start_from else None
    kind: type[Processor] = model_class(recipe.model.name).Processor
    processor, warnings = kind.fit(card, recipe.data, corpus, start)
    return Run(recipe, shards.path.absolute(), out.absolute(), card, tuple(warnings), processor.files())


def _starting_processor(card: ModelCard, folder: Location, data: Location) -> Processor:
    """Load the processor of the model to fine-tune. Raises if that model does not fit the shards or the recipe."""
    start = read_card(folder)
    if card.model.uses_media and not _can_continue(start.visual, card.visual):
        raise ReelcapError(
            f"{folder} needs shards built with {start.visual.describe()}; {data} has "
            f"{card.visual.difference_from(start.visual)}"
        )
    processor = load_processor(start, folder)
    shapes = policy_class(start.model.name).weight_shapes
    wanted, trained = (shapes(start.model_copy(update={"model": one.model}), processor) for one in (card, start))
    if misfits := dict(wanted.items() ^ trained.items()):
        raise ReelcapError(
            f"the recipe's model keys do not fit {folder}'s weights, such as {min(misfits)}: {SAME_MODEL}"
        )
    return processor


def _can_continue(start: VisualSpec, data: VisualSpec) -> bool:
    """The number of frames may differ, and a model that was trained on features may go on with frames."""
    same = start.encoder == data.encoder and start.motion == data.motion
    return same and (start.store == data.store or start.store == "features")
