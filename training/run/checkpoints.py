"""The Checkpointer: weights, optimiser and progress, with no pickle, and the same for any number of workers.

The schedule, the data order and the random numbers are functions of the step, so nothing else of them is stored.
"""

import json
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field
from torch import Tensor, distributed

from reelcap.base.errors import ReelcapError
from reelcap.base.files import DamagedDocument, Document, has_sha256, remove_own_files, sha256_of, staged_folder
from reelcap.base.storage import Location
from reelcap.base.storage.folders import CHECKPOINT
from reelcap.models.card import ValidationResult
from reelcap.models.policy import Policy
from reelcap.models.weights import read_tensors, tensor_bytes
from reelcap.training.engine.engine import Engine

_WEIGHTS, _OPTIMIZER = "weights.safetensors", "optimizer.safetensors"
_FOLDER = "step-" + "[0-9]" * 9


class TrainState(Document):
    FILE: ClassVar[str] = CHECKPOINT.document
    KIND: ClassVar[str] = "checkpoint"

    step: int  # finished steps, counted through all stages
    best: dict[str, ValidationResult] = Field(default_factory=dict)  # by stage
    reward_bests: dict[str, float] = Field(default_factory=dict)  # each metric's highest batch mean, for a mixed reward
    loss_scale: float | None = None
    sha256: dict[str, str] = Field(default_factory=dict)  # by file


class Checkpointer:
    """The folders `step-N`. Users may keep other files among and inside them, and copies under other names."""

    def __init__(self, folder: Location, keep: int) -> None:
        self.folder, self.keep = folder, keep

    def latest(self) -> TrainState | None:
        """Return the newest checkpoint's state, without reading its tensors. `recover` checks those."""
        return next((state for _, state in self._newest_first() if state), None)

    def recover(self) -> list[str]:
        """Remove what is unfinished or damaged down to the newest whole checkpoint, and return a warning for each.

        If none is whole, nothing is removed.
        """
        broken = self._find(f".{_FOLDER}.partial")
        for folder, state in self._newest_first():
            if state and all(has_sha256(folder / name, digest) for name, digest in state.sha256.items()):
                for unusable in broken:
                    remove_own_files(unusable, CHECKPOINT)
                return [f"{path} was unfinished or damaged, so step {state.step} is used" for path in broken]
            broken.append(folder)
        if any(not path.name.startswith(".") and _step_of(path) for path in broken):
            raise ReelcapError(f"every checkpoint in {self.folder} is damaged: restore one, or choose another --out")
        self.clear()
        return []

    def save(self, state: TrainState, engine: Engine) -> None:
        """Write a checkpoint, and remove the oldest. Every worker must call this."""
        optimizer, state.loss_scale = engine.zero_state.optimizer_state(), engine.loss_scale
        with engine.zero_state.gathered_weights():
            if distributed.get_rank() == 0:
                self.write(state, engine.policy, optimizer)

    def write(self, state: TrainState, policy: Policy, optimizer: dict[str, Tensor]) -> None:
        """Write a checkpoint from one process that holds all of it, as the driver does before the first step."""
        with staged_folder(self._path(state)) as scratch:
            (scratch / _WEIGHTS).write_bytes(tensor_bytes(policy.trained_weights()))
            (scratch / _OPTIMIZER).write_bytes(tensor_bytes(optimizer))
            state.sha256 = {name: sha256_of(scratch / name) for name in (_WEIGHTS, _OPTIMIZER)}
            state.save(scratch)
        for old in [folder for folder in self._own() if _step_of(folder) <= state.step][: -self.keep]:
            remove_own_files(old, CHECKPOINT)

    def load_weights(self, state: TrainState, policy: Policy) -> None:
        """Restore the weights. This comes before the engine divides them."""
        try:
            policy.restore(read_tensors(path := self._path(state) / _WEIGHTS))
        except RuntimeError:
            raise ReelcapError(f"{path} holds the weights of another model") from None

    def load_optimizer(self, state: TrainState, engine: Engine) -> None:
        """Restore this worker's share of the optimiser's state. Every worker must call this."""
        engine.zero_state.load_optimizer_state(read_tensors(self._path(state) / _OPTIMIZER))
        engine.loss_scale = state.loss_scale or engine.loss_scale

    def clear(self) -> None:
        for saved in self._own():
            remove_own_files(saved, CHECKPOINT)

    def check_free(self, steps: range) -> None:
        """Raise if saving at one of these steps would replace something of the user's."""
        for path in self.folder.glob(_FOLDER):
            if _step_of(path) in steps and (_is_foreign(path) or path.is_symlink()):
                raise ReelcapError(f"{path} is not this run's checkpoint of that step, and would be lost: rename it")

    def _path(self, state: TrainState) -> Location:
        return self.folder / f"step-{state.step:09d}"

    def _find(self, pattern: str) -> list[Location]:
        return sorted(self.folder.glob(pattern), key=str)

    def _own(self) -> list[Location]:
        """The checkpoints, whole or not, oldest first."""
        return [folder for folder in self._find(_FOLDER) if CHECKPOINT.own_paths(folder) and not _is_foreign(folder)]

    def _newest_first(self) -> Iterator[tuple[Location, TrainState | None]]:
        for folder in reversed(self._own()):
            try:
                state = TrainState.load(folder)
            except DamagedDocument:
                yield folder, None
            else:
                yield folder, state if self._path(state) == folder else None


def _step_of(folder: Location) -> int:
    return int(folder.name[-9:])


def _is_foreign(path: Location) -> bool:
    """Whether something with a checkpoint's name is a file, another program's folder, or a copy of another step."""
    if path.is_file():
        return True
    if (fields := CHECKPOINT.read(path)) is not None:
        return fields.get("step", _step_of(path)) != _step_of(path)
    try:
        return "format_version" not in json.loads((path / CHECKPOINT.document).read_bytes())
    except (FileNotFoundError, ValueError, TypeError):  # unfinished or damaged
        return False
