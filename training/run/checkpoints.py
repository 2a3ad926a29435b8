"""The Checkpointer: weights, optimiser and progress, which load at any number of workers and any ZeRO stage.

The formats of DeepSpeed and of torch.distributed.checkpoint are pickles, which can run code when they are read.
The schedule, the data order and the random numbers are functions of the step, so nothing else of them is stored.
"""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

from pydantic import BaseModel, Field
from torch import Tensor

from reelcap.base.errors import ReelcapError
from reelcap.base.files import DamagedDocument, Document, has_sha256, remove_own_files, staged_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import CHECKPOINT
from reelcap.models.card import ValidationResult
from reelcap.models.shares import Piece, piece_of
from reelcap.models.tensor_files import TensorFiles, write_pieces
from reelcap.models.weights import fitting
from reelcap.training.engine.engine import Engine
from reelcap.training.objectives.stock_phrases import PhraseShares

WEIGHTS, OPTIMIZER = "weights", "optimizer"
_FOLDER = "step-" + "[0-9]" * 9


class FrozenWeights(BaseModel):
    """The file that has the weights that a checkpoint leaves out."""

    file: str  # within the run's folder
    sha256: str


class TrainState(Document):
    FILE: ClassVar[str] = CHECKPOINT.document
    KIND: ClassVar[str] = "checkpoint"
    VERSION: ClassVar[int] = 2

    step: int  # finished steps, counted through all stages
    best: dict[str, ValidationResult] = Field(default_factory=dict)  # by stage
    first: ValidationResult | None = None  # of the model before any step, if it was validated
    reward_bests: dict[str, float] = Field(default_factory=dict)  # each metric's highest batch mean, for a mixed reward
    phrases: PhraseShares = Field(default_factory=PhraseShares)
    loss_scale: float | None = None
    frozen: FrozenWeights | None = None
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
            if state and _is_intact(folder, state):
                for unusable in broken:
                    remove_own_files(unusable, CHECKPOINT)
                return [f"{path} was unfinished or damaged, so step {state.step} is used" for path in broken]
            broken.append(folder)
        if any(not path.name.startswith(".") and _step_of(path) for path in broken):
            raise ReelcapError(f"every checkpoint in {self.folder} is damaged: restore one, or choose another --out")
        self.clear()
        return []

    def write_share(self, state: TrainState, rank: int, parts: Mapping[str, Mapping[str, Piece]]) -> dict[str, str]:
        """Write one worker's pieces of the weights and of the optimiser's state. Returns each file's hash."""
        self._check_free(folder := self._path(state))
        folder.mkdir(parents=True, exist_ok=True)
        hashes = {}
        for part, pieces in parts.items():
            name = f"{part}-{rank}.safetensors" if rank else f"{part}.safetensors"
            with staged_file(folder / name) as scratch:
                hashes[name] = write_pieces(scratch, pieces)
        return hashes

    def commit(self, state: TrainState) -> None:
        """Make a checkpoint count, once all its files are written, and remove the oldest."""
        state.save(self._path(state))
        for old in [folder for folder in self._own() if _step_of(folder) <= state.step][: -self.keep]:
            remove_own_files(old, CHECKPOINT)

    def load_weights(self, state: TrainState, weights: Mapping[str, Tensor]) -> None:
        """Fill as much of the weights as this worker holds. A run's first checkpoint lacks any that are published."""
        with fitting(folder := self._path(state)):
            files = _files(folder, state, WEIGHTS)
            files.load_into(
                {name: piece_of(own) for name, own in weights.items() if state.step or name in files.shapes}
            )

    def load_optimizer(self, state: TrainState, engine: Engine) -> None:
        """Restore this worker's share of the optimiser's state."""
        with fitting(folder := self._path(state)):
            _files(folder, state, OPTIMIZER).load_into(engine.optimizer_state())
        engine.loss_scale = state.loss_scale or engine.loss_scale

    def clear(self) -> None:
        for saved in self._own():
            remove_own_files(saved, CHECKPOINT)

    def check_free(self, steps: range) -> None:
        """Raise if saving at one of these steps would replace something of the user's."""
        for path in self.folder.glob(_FOLDER):
            if _step_of(path) in steps:
                self._check_free(path)

    def _check_free(self, path: Location) -> None:
        if _is_foreign(path) or path.is_symlink():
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


def read_checkpoint(folder: Location, part: str = WEIGHTS) -> dict[str, Tensor]:
    """Return a checkpoint's trained weights, or its optimiser's state, whole."""
    return _files(folder, TrainState.load(folder), part).read()


def _is_intact(folder: Location, state: TrainState) -> bool:
    with ThreadPoolExecutor() as pool:  # a restart waits for this
        return all(pool.map(lambda name: has_sha256(folder / name, state.sha256[name]), state.sha256))


def _files(folder: Location, state: TrainState, part: str) -> TensorFiles:
    return TensorFiles(folder / name for name in state.sha256 if name.startswith(part))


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
