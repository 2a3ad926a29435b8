"""The memory of each of two CPU workers at ZeRO stages 0 to 3, training an encoder and a language model whole.

    python benchmarks/zero_memory.py FRAME_SHARDS [KEY=VALUE ...]

Each stage runs in new processes. Sizes are resident memory, less that of a worker that has only imported its libraries.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import distributed

from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.config.loading import load_recipe, parse_overrides
from reelcap.training.engine.deepspeed_internals import import_deepspeed
from reelcap.training.engine.engine import Engine
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.model import trainable_model
from reelcap.training.run.planning import plan_run
from reelcap.training.run.run import Run
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import StepEvent

CPU = torch.device("cpu")
SETTINGS = {
    "model": {"language": "distilbert/distilgpt2", "dropout": 0},
    "encoder.tune": "whole",
    "language.tune": "whole",
    "xe": {"steps": 3, "batch_clips": 4, "lr": 1e-4, "warmup": 0},
    "decode.beam": 1,
    "precision": "fp32",
}


def planned(data: str, out: str, *overrides: str) -> Run:
    return plan_run(load_recipe("vlm-small", SETTINGS, parse_overrides(overrides)), ShardFolder(Path(data)), Path(out))


def gigabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def work(rank: str, data: str, out: str, *overrides: str) -> None:
    distributed.init_process_group("gloo", store=distributed.FileStore(f"{out}/group", 2), rank=int(rank), world_size=2)
    run, step, seen, losses = planned(data, out, *overrides), Engine.step, {}, []
    import_deepspeed(CPU)
    trainable_model(run)  # imports the model's libraries
    idle = gigabytes("VmRSS")

    def measured(engine: Engine, *arguments: object) -> dict[str, float]:
        seen["run"] = max(seen.get("run", 0), gigabytes("VmHWM") - idle)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
        metrics = step(engine, *arguments)
        seen.update(between=gigabytes("VmRSS") - idle, step=gigabytes("VmHWM") - idle)
        return metrics

    Engine.step = measured
    Trainer(
        run, CPU, None, lambda event: isinstance(event, StepEvent) and losses.append(event.metrics["loss/total"])
    ).train()
    print(json.dumps(seen | {"run": max(seen["run"], gigabytes("VmHWM") - idle), "losses": losses}))


def main(data: str, *overrides: str) -> None:
    # Freed tensors go back to the system at once.
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}
    print(
        "| ZeRO stage | Between steps, GB | Peak in a step | Peak with loading and saving | Last loss |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for stage in range(4):
        with tempfile.TemporaryDirectory() as out:
            arguments = data, out, f"deepspeed.zero={stage}", *overrides
            prepare_folder(planned(*arguments), ShardFolder(Path(data)))
            lines = ([sys.executable, __file__, "--worker", rank, *arguments] for rank in "01")
            workers = [subprocess.Popen(line, stdout=subprocess.PIPE, env=environment) for line in lines]
            seen = [json.loads(worker.communicate()[0].splitlines()[-1]) for worker in workers]
        sizes = (", ".join(f"{own[key]:.2f}" for own in seen) for key in ("between", "step", "run"))
        print(f"| {stage} | {' | '.join(sizes)} | {seen[0]['losses'][-1]:.5f} |", flush=True)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1] == "--worker" else main(*sys.argv[1:])
