"""Checkpoints: weights, optimiser and position, with no pickle, and the same for any number of workers.

The step is the whole position, as the schedule, the data order and the random numbers are functions of it.
"""

import shutil
from pathlib import Path
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from reelcap.errors import ReelcapError
from reelcap.files import Document, staged_folder
from reelcap.models.network import Network
from reelcap.models.weights import load_weights, read_tensors, save_weights, tensor_bytes
from reelcap.training.model_folder import Validated

_WEIGHTS, _OPTIMIZER = "weights.safetensors", "optimizer.safetensors"


class Position(Document):
    FILE: ClassVar[str] = "checkpoint.json"
    KIND: ClassVar[str] = "checkpoint"

    step: int  # finished steps, counted through all stages
    best: dict[str, Validated] = Field(default_factory=dict)  # by stage
    reward_bests: dict[str, float] = Field(default_factory=dict)  # each metric's highest batch mean, for a mixed reward


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep

    def latest(self) -> Position | None:
        saved = self._saved()
        return Position.load(saved[-1]) if saved else None

    def save(self, position: Position, network: Network, optimizer: dict[str, Tensor]) -> None:
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise ReelcapError(f"the weights stopped being finite by step {position.step}: lower the learning rate")
        with staged_folder(self._path(position)) as scratch:
            save_weights(network, scratch / _WEIGHTS)
            (scratch / _OPTIMIZER).write_bytes(tensor_bytes(optimizer))
            position.save(scratch)
        for old in self._saved()[: -self.keep]:
            shutil.rmtree(old)

    def clear(self) -> None:
        for saved in self._saved():
            shutil.rmtree(saved)

    def load_weights(self, position: Position, network: Network) -> None:
        load_weights(network, self._path(position) / _WEIGHTS)

    def optimizer_state(self, position: Position) -> dict[str, Tensor]:
        return read_tensors(self._path(position) / _OPTIMIZER)

    def _path(self, position: Position) -> Path:
        return self.folder / f"step-{position.step:09d}"

    def _saved(self) -> list[Path]:
        return sorted(self.folder.glob("step-" + "[0-9]" * 9))
