"""Writing checkpoints while training goes on. Each worker writes its own share."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

from torch import Tensor, distributed, nn

from reelcap.models.shares import Piece, piece_of, span
from reelcap.training.engine.engine import Engine
from reelcap.training.run.checkpoints import OPTIMIZER, WEIGHTS, Checkpointer, TrainState


class CheckpointWriter:
    """All workers call `start` and `finish` together. A checkpoint counts once `finish` has written its document."""

    def __init__(self, checkpoints: Checkpointer, engine: Engine, weights: Mapping[str, Tensor]) -> None:
        self._checkpoints, self._engine, self._weights = checkpoints, engine, weights
        self._rank, self._world = distributed.get_rank(), distributed.get_world_size()
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._pending: tuple[TrainState, Future[dict[str, str]]] | None = None
        self._reads_live_tensors = False

    @property
    def is_writing(self) -> bool:
        return self._pending is not None and not self._pending[1].done()

    def start(self, state: TrainState) -> None:
        """What is on a GPU is copied to the CPU. What is there already is written as it lies, so it takes no memory."""
        self.finish()
        self._reads_live_tensors = False
        # A forward pass may change a buffer.
        weights = {name: own if isinstance(own, nn.Parameter) else own.clone() for name, own in self._weights.items()}
        parts = {
            WEIGHTS: self._own({name: piece_of(weight) for name, weight in weights.items()}),
            OPTIMIZER: self._own(self._engine.optimizer_state()),
        }
        state = state.model_copy(deep=True, update={"loss_scale": self._engine.loss_scale})
        writing = self._thread.submit(copy_context().run, self._checkpoints.write_share, state, self._rank, parts)
        self._pending = state, writing

    def before_update(self) -> None:
        """Wait until the weights and the optimiser's state may change."""
        if self._pending and self._reads_live_tensors:
            self._pending[1].result()

    def finish(self) -> None:
        if self._pending is None:
            return
        (state, writing), self._pending = self._pending, None
        hashes: list[dict[str, str]] = [{} for _ in range(self._world)]
        distributed.all_gather_object(hashes, writing.result())
        if self._rank == 0:
            state.sha256 = {name: digest for own in hashes for name, digest in own.items()}
            self._checkpoints.commit(state)

    def close(self) -> None:
        self._thread.shutdown()

    def _own(self, pieces: Mapping[str, Piece]) -> dict[str, Piece]:
        """Of a tensor that every worker holds, each writes a part."""
        own = {}
        for name, piece in pieces.items():
            part = slice(0, None) if piece.is_share else span(piece.values.numel(), self._rank, self._world)
            if (values := piece.values.reshape(-1)[part]).numel() or not self._rank:
                self._reads_live_tensors |= values.is_cpu
                own[name] = piece._replace(start=piece.start + part.start, values=values.cpu())
        return own
