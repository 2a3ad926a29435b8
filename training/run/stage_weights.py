"""Which weights a stage starts or resumes from, and which of them its checkpoints hold.

Frozen weights are stored once: in the run's folder for the first stage, and for a later one in the model of the stage
before, which has that stage's adapters merged in.
"""

from typing import NamedTuple

import torch
from torch import Tensor, distributed

from reelcap.base.errors import ReelcapError
from reelcap.base.files import has_sha256, sha256_of, staged_file
from reelcap.base.storage.folders import FROZEN_WEIGHTS
from reelcap.inference.model_folder import Model
from reelcap.models.initialisation import EmptyWeights
from reelcap.models.policy import WEIGHTS as MODEL_WEIGHTS
from reelcap.models.policy import Policy
from reelcap.models.shares import piece_of
from reelcap.models.tensor_files import TensorFiles, write_tensors
from reelcap.models.tuning import is_adapter, plain_weights
from reelcap.models.weights import fitting
from reelcap.training.engine.sharding import Sharding
from reelcap.training.run.checkpoints import OPTIMIZER, WEIGHTS, FrozenWeights, TrainState
from reelcap.training.run.model import trainable_model
from reelcap.training.run.run import Run


class StageModels(NamedTuple):
    model: Model
    reference: Policy | None  # for a KL penalty
    sharding: Sharding | None
    checkpointed: dict[str, Tensor]  # the weights and buffers that its checkpoints hold


def write_first_checkpoint(run: Run, policy: Policy) -> None:
    """Store a policy that has been initialised as step 0."""
    state, frozen = TrainState(step=0), _frozen(run, policy)
    if frozen:
        with staged_file(run.out / FROZEN_WEIGHTS) as scratch:
            state.frozen = FrozenWeights(file=FROZEN_WEIGHTS, sha256=write_tensors(scratch, frozen))
    pieces = {name: piece_of(weight) for name, weight in _without(policy.first_weights(), frozen).items()}
    state.sha256 = run.checkpoints.write_share(state, 0, {WEIGHTS: pieces, OPTIMIZER: {}})
    run.checkpoints.commit(state)


def restore_stage(run: Run, stage: str, state: TrainState, device: torch.device) -> StageModels:
    """Build a stage's policies, divide them at ZeRO 3, and only then read their weights. All workers call this."""
    recipe = run.recipe
    with EmptyWeights():
        model = trainable_model(run, stage)
        reference = model.policy.reference() if stage == "scst" and recipe.scst.kl else None
    policies = [model.policy, *([reference] if reference else [])]
    sharding = Sharding(policies, device, recipe.deepspeed.offload) if recipe.deepspeed.zero == 3 else None
    for policy in policies:
        policy.set_precision(recipe.precision, device)
        policy.to(device)
    if reference:
        reference.load(run.reference_folder())
        reference.requires_grad_(False).eval()
    return StageModels(model, reference, sharding, load_stage_weights(run, stage, state, model.policy))


def load_stage_weights(run: Run, stage: str, state: TrainState, policy: Policy) -> dict[str, Tensor]:
    """Fill a policy, and return what its checkpoints hold. A stage after the first begins from the best of the last."""
    frozen = _frozen(run, policy)
    is_new_stage = state.step == run.stage_steps()[stage].start > 0
    is_first_worker = not distributed.is_initialized() or distributed.get_rank() == 0
    # Format 1 has the frozen weights in each checkpoint, and its runs keep to that until the next stage.
    run.checkpoints.load_weights(state, _without(policy.stored_weights(), frozen if state.frozen else {}))
    if is_new_stage:
        policy.load(folder := run.model_folder(run.stage_before(stage)))
        digest = sha256_of(folder / MODEL_WEIGHTS) if frozen and is_first_worker else ""
        file = "/".join((folder / MODEL_WEIGHTS).parts[len(run.out.parts) :])
        state.frozen = FrozenWeights(file=file, sha256=digest) if frozen else None
    elif state.frozen:
        path = run.out / state.frozen.file
        if is_first_worker and not has_sha256(path, state.frozen.sha256):
            raise ReelcapError(
                f"{path} has this run's frozen weights, and is missing or changed: put it back, or choose another --out"
            )
        with fitting(path):
            TensorFiles([path]).load_into({name: piece_of(weight) for name, weight in frozen.items()})
    return _without(policy.stored_weights(), frozen if state.frozen else {})


def _frozen(run: Run, policy: Policy) -> dict[str, Tensor]:
    """The stored weights that train in no stage, by their names in a model folder."""
    frozen: set[Tensor] = set()
    for name, part in policy.parts().items():
        if run.recipe.tuning(name, run.card.visual) != "whole":
            frozen |= {weight for own, weight in part.named_parameters(name) if not is_adapter(own)}
    frozen &= set(policy.stored_weights().values())
    return _without({name: weight for name, weight in plain_weights(policy).items() if weight in frozen}, {})


def _without(weights: dict[str, Tensor], others: dict[str, Tensor]) -> dict[str, Tensor]:
    """Leave out `others`, and the second name of a tied weight."""
    first_names = {weight: name for name, weight in reversed(weights.items())}
    left_out = set(others.values())
    return {name: weight for name, weight in weights.items() if first_names[weight] == name and weight not in left_out}
