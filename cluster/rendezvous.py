"""The Ray Train backend that forms the process group. Ray Train's own would make the controller import PyTorch.

An embedded cluster's workers meet through a file: PyTorch's TCP store listens on every interface, and asks the name
server about each peer, even a loopback one.
"""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig

from reelcap.cluster.devices import select_device
from reelcap.cluster.liveness import Endpoint

COLLECTIVE_TIMEOUT = timedelta(minutes=30)  # as in Ray Train's own backend. The driver notices a lost peer far sooner


def _free_endpoint() -> Endpoint:
    host = ray.util.get_node_ip_address()
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        return host, server.getsockname()[1]


def _init_process_group(backend: str, place: Path | Endpoint, rank: int, world_size: int) -> None:
    import torch
    from torch import distributed

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))
    device = select_device()
    store = (
        distributed.FileStore(str(place), world_size)
        if isinstance(place, Path)
        else distributed.TCPStore(*place, world_size, is_master=rank == 0, timeout=COLLECTIVE_TIMEOUT)
    )
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=COLLECTIVE_TIMEOUT)
    distributed.all_reduce(total := torch.zeros(1, device=device))  # NCCL connects only at its first collective
    total.item()


class _Rendezvous(Backend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        place, size = backend_config.file or worker_group.execute_single(0, _free_endpoint), len(worker_group)
        calls = [
            worker_group.execute_single_async(rank, _init_process_group, backend_config.backend, place, rank, size)
            for rank in range(size)
        ]
        while calls:  # an error comes at once, though the other workers wait for ever
            (call,), calls = ray.wait(calls)
            ray.get(call)


@dataclass
class RendezvousConfig(BackendConfig):
    backend: str  # gloo or nccl
    file: Path | None  # where workers on one machine meet

    @property
    def backend_cls(self) -> type[Backend]:
        return _Rendezvous
