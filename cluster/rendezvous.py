"""The Ray Train backend of an embedded cluster, whose workers form their process group through a file.

PyTorch's usual TCP store listens on every interface, and asks the name server about each peer, even a loopback one.
PyTorch is imported late, because the controller loads this module and needs none of it.
"""

import os
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

COLLECTIVE_TIMEOUT = timedelta(minutes=30)  # as in Ray Train's own backend


def _init_process_group(backend: str, file: Path, rank: int, world_size: int) -> None:
    from torch import distributed

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))
    store = distributed.FileStore(str(file), world_size)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=COLLECTIVE_TIMEOUT)


class _FileStoreBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="reelcap-")
        file, size = Path(self._folder.name) / "group", len(worker_group)
        calls = [
            worker_group.execute_single_async(rank, _init_process_group, backend_config.backend, file, rank, size)
            for rank in range(size)
        ]
        ray.get(calls)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        self._folder.cleanup()


@dataclass
class FileStoreConfig(BackendConfig):
    backend: str  # gloo or nccl

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileStoreBackend

    @property
    def train_func_context(self) -> Any:
        """The context that makes each worker's own GPU the current one."""
        from ray.train.torch import TorchConfig

        return TorchConfig().train_func_context
