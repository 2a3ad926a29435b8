"""Planning the runs of a comparison, before anything is written."""

from collections.abc import Mapping

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location
from reelcap.base.storage.folders import COMPARISON, OUTCOME, RUN
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.comparisons.parent_run import shared_store
from reelcap.training.comparisons.variants import SEED_IS_SET, Trial, VariantSet
from reelcap.training.run.folder import refuse_another_run
from reelcap.training.run.planning import plan_run
from reelcap.training.run.run import Run


def plan_runs(
    variant_set: VariantSet, shards: ShardFolder, out: Location, seeds: int, overrides: Mapping[str, object]
) -> dict[Trial, Run]:
    """Return a run for each seed of each variant that trains. Raises if a folder holds anything else."""
    if "seed" in overrides:
        raise ReelcapError(SEED_IS_SET)
    COMPARISON.check_output(out)
    runs = {}
    for trial in (Trial(name, seed) for seed in range(seeds) for name in variant_set.variants):
        OUTCOME.check_output(folder := trial.folder(out))
        if trial.variant in variant_set.trained:
            recipe = variant_set.recipe_of(trial.variant, {**overrides, "seed": trial.seed})
            RUN.check_output(folder)
            runs[trial] = plan_run(shared_store(recipe, out), shards, folder)
            refuse_another_run(runs[trial], shards)
    return runs
