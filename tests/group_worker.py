"""Workers of one process group without Ray. Run as a script, this is one of them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import distributed

import support
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import Stepped


def train_together(world, jobs, device="cpu"):
    """Each job is a prepared folder, its data, recipe and overrides, and a step to stop after or None."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, __file__, f"{folder}/group", str(world), json.dumps(jobs, default=str), device]
        workers = [subprocess.Popen([*line, str(rank)], env=environment) for rank in range(world)]
        try:
            assert [worker.wait(400) for worker in workers] == [0] * world
        finally:
            for worker in workers:
                worker.kill()


def train(run, last_step=None, device=support.CPU):
    """Only the first worker is asked to stop, and the others must follow."""
    seen = [run.position().step]

    def report(event):
        if isinstance(event, Stepped):
            seen.append(event.step)

    def asked_to_stop():
        return distributed.get_rank() == 0 and seen[-1] + 1 == last_step

    Trainer(run, device, support.InlineScorer(run.rewards()), report, asked_to_stop).train()


if __name__ == "__main__":
    file, world, jobs, kind, rank = sys.argv[1:]
    device, backend = (support.CPU, "gloo") if kind == "cpu" else (torch.device(kind, int(rank)), "nccl")
    store = distributed.FileStore(file, int(world))
    distributed.init_process_group(backend, store=store, rank=int(rank), world_size=int(world))
    for out, data, recipe, overrides, last_step in json.loads(jobs):
        train(support.plan(Path(data), Path(out), overrides, recipe), last_step, device)
    distributed.destroy_process_group()
