"""What `train` would do, found without writing anything."""

from collections.abc import Mapping

import torch
import yaml

from reelcap.base.storage import locate
from reelcap.cluster.plan import REWARD, plan_embedded
from reelcap.cluster.preflight import checked_cluster
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import refuse_another_run
from reelcap.training.run.planning import plan_run
from reelcap.training.tracking.mlflow_store import tracking_uri
from reelcap.training.tracking.tracker import check_server


def describe_run(recipe: str, data: str, out: str, overrides: Mapping[str, object]) -> str:
    """The resolved recipe as YAML, which is a recipe itself, with the plan in comments below."""
    settings, shards = load_recipe(recipe, overrides), ShardFolder(locate(data))
    run = plan_run(settings, shards, locate(out))
    refuse_another_run(run, shards)
    settings = run.recipe  # with any steps that follow from the data
    with checked_cluster([run]) as plans:
        plan = plans[0] if plans else plan_embedded(settings.cluster, torch.cuda.device_count(), settings.reward_gpus)
    check_server(run)
    state = run.checkpoints.latest()
    placed = " with 1 GPU" * bool(settings.reward_gpus) + f" on {REWARD} nodes" * plan.reward_nodes
    lines = {
        "cluster": "started on this machine" if plan.embedded else f"attached, with room for {plan.capacity} workers",
        "training": plan.describe(),
        "reward actors": f"{settings.cluster.reward_actors}{placed}" if settings.scst.steps else "none",
        "steps": ", ".join(f"{stage.steps} {name}" for name, stage in settings.stages().items()),
        "data": f"{run.data}, {shards.manifest.counts()['train']} training clips",
        "text": f"{run.card.lang}, up to {run.card.max_tokens} tokens"
        + (f", and {run.card.decode_tokens} in decoding" if run.card.decode_tokens < run.card.max_tokens else ""),
        "output": f"{run.out}, {f'resumed after step {state.step}' if state else 'new'}",
        "mlflow": tracking_uri(settings, run.out),
    }
    resolved = yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False)
    return resolved + "\n".join(f"# {name}: {value}" for name, value in lines.items())
