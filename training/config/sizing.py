"""Turning a stage's `epochs` into steps, batches and a schedule that suit the amount of data."""

from math import ceil

from reelcap.training.config.recipe import Recipe, StageConfig

FEW_REWARDED_CLIPS = 100  # CIDEr's word weights are noise on fewer
BATCHES_IN_EPOCH, VALIDATIONS, WARMUP_SHARE = 5, 4, 0.1
FEWEST_STEPS_TO_VALIDATE = 50  # a few validation clips would pick an earlier, undertrained model by chance


def sized(recipe: Recipe, clips: int, begun: Recipe | None = None) -> Recipe:
    """Size each stage that has `epochs` for so many training clips. A key that is set stays as it is.

    A run that has `begun` keeps its batches, since their size can depend on how many workers it began with.
    """
    fewest = recipe.cluster.worker_range[1] * recipe.deepspeed.accumulate

    def size(name: str) -> StageConfig:
        stage = getattr(recipe, name)
        batch = getattr(begun, name).batch_clips if begun else min(stage.max_batch_clips, clips // BATCHES_IN_EPOCH)
        return _sized(stage, clips, max(fewest, batch))

    xe, scst = size("xe"), size("scst")
    if recipe.scst.is_unsized and xe.steps and clips < FEW_REWARDED_CLIPS:
        scst = recipe.scst.model_copy(update={"steps": 0})
    return recipe.model_copy(update={"xe": xe, "scst": scst})


def _sized(stage: StageConfig, clips: int, batch: int) -> StageConfig:
    if not stage.epochs or not (stage.is_unsized or stage.steps):
        return stage
    batch = stage.batch_clips if "batch_clips" in stage.model_fields_set else batch
    steps = min(ceil(stage.epochs * clips / batch), stage.max_steps) if stage.is_unsized else stage.steps
    interval = max(FEWEST_STEPS_TO_VALIDATE, ceil(steps / VALIDATIONS))
    chosen = {"steps": steps, "warmup": int(WARMUP_SHARE * steps), "validate_every": interval}
    unset = {key: value for key, value in chosen.items() if key not in stage.model_fields_set}
    return stage.model_copy(update=unset | {"batch_clips": batch})
