"""Workers of one process group, without Ray."""

import gc
import multiprocessing
import os
import tempfile

import torch
from torch import distributed

import support
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import StepEvent

# Workers on a CPU are forked from one process that has imported these, which takes seconds.
multiprocessing.set_forkserver_preload([Trainer.__module__, "torch._inductor.compile_fx", "peft", "mlflow"])


def train_together(world, jobs, device="cpu"):
    """Each job is a prepared folder, its data, recipe and overrides, and a step to stop after or None."""
    context = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            context.Process(target=_work, args=(f"{folder}/group", rank, world, jobs, device, environment))
            for rank in range(world)
        ]
        for worker in workers:
            worker.start()
        try:
            for worker in workers:
                worker.join(400)
                assert worker.exitcode == 0
        finally:
            for worker in workers:
                worker.kill()


def train(run, last_step=None, device=support.CPU):
    """Only the first worker is asked to stop, and the others must follow."""
    seen = [run.train_state().step]

    def report(event):
        if isinstance(event, StepEvent):
            seen.append(event.step)

    def asked_to_stop():
        return distributed.get_rank() == 0 and seen[-1] + 1 == last_step

    Trainer(run, device, support.InlineScorer(run.rewards()), report, asked_to_stop).train()


def _work(file, rank, world, jobs, device_type, environment):
    gc.freeze()
    os.environ.update(environment)
    torch.set_num_threads(1)
    device, backend = (support.CPU, "gloo") if device_type == "cpu" else (torch.device(device_type, rank), "nccl")
    distributed.init_process_group(backend, store=distributed.FileStore(file, world), rank=rank, world_size=world)
    for out, data, recipe, overrides, last_step in jobs:
        train(support.plan(data, out, overrides, recipe), last_step, device)
    distributed.destroy_process_group()
