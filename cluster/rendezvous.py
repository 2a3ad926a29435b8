"""How the workers of an embedded cluster find each other.

PyTorch's usual TCP store listens on every interface, and asks the name server about each peer, even a loopback one.
Workers on one machine meet in a file instead.
"""

import os
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed


def join_group(backend: str, file: Path, rank: int, world: int, timeout_seconds: float = 1800) -> None:
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
    store = distributed.FileStore(str(file), world)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=world, timeout=timedelta(seconds=timeout_seconds)
    )


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="reelcap-")
        file, world = Path(self._folder.name) / "group", len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, join_group, backend_config.backend, file, rank, world, backend_config.timeout_s
                )
                for rank in range(world)
            ]
        )

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        self._folder.cleanup()


@dataclass
class OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend
