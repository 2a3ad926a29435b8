"""A run's model: built for a stage, and given its first weights."""

from collections.abc import Iterator

import torch
from rich.console import Console

from reelcap.base.plugins import import_named, is_import_path
from reelcap.base.storage import locate
from reelcap.datasets.examples import first_clips
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches, with_references
from reelcap.models.batch import Batch
from reelcap.models.policy import TrainingData
from reelcap.models.tuning import recompute_activations, set_tuning
from reelcap.training.run.run import Run


def trainable_model(run: Run, stage: str | None = None) -> Model:
    """Build the model with its adapters. Only the weights that train in `stage` want gradients."""
    recipe = run.recipe
    if is_import_path(recipe.model.name):
        import_named(recipe.model.name)
    model = Model.create(run.card, run.out)
    for name, part in model.policy.parts().items():
        set_tuning(part, recipe.tuning(name, run.card.visual), recipe.part(name).rank)
    if recipe.deepspeed.checkpoint_activations and recipe.deepspeed.zero < 3:  # stage 3 always does
        recompute_activations(model.policy.blocks())
    model.policy.freeze_for(stage)
    return model


def initial_model(run: Run, shards: ShardFolder, console: Console) -> Model:
    """Build the model that the first step begins with."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.recipe.seed)
        model = trainable_model(run)

    def batches(clips: int) -> Iterator[Batch]:
        stored = first_clips(shards, run.card.task, clips)
        return stored_batches(model, shards, [with_references(one, []) for one in stored])

    start = Model.load(locate(run.recipe.start_from), torch.device("cpu")).policy if run.recipe.start_from else None
    model.policy.initialise(TrainingData(run.recipe.data, batches, shards.encoder_weights(), console), start)
    return model
