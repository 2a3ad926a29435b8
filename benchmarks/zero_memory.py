"""The peak memory of CPU workers that train a language model of about 250 million weights, whole or through LoRA.

    python benchmarks/zero_memory.py [vlm] [hub] [--lora] [--layers 20] [--rows 1:0 4:3]

A row is WORKERS:STAGE. The models are random, and the clips synthetic. Each run takes both stages, validates, and
writes checkpoints and models. A size is a process's peak resident memory, less that of the same run with a tiny model.
"""

import argparse
import gc
import json
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import peft  # noqa: F401 (imported once, before the processes fork)
import torch
import transformers
from torch import distributed

import reelcap
from bare_step import InlineScorer, restart_as_a_worker
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.synthetic.shapes import write_synthetic_set
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import StepEvent

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from chat_models import save_chat_model

WIDE = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 8, "num_key_value_heads": 8}
WIDE |= {"head_dim": 128, "vocab_size": 8192}
STAGE = {"batch_clips": 4, "captions": 1, "lr": 1e-5, "warmup": 0}
KEYS = {"xe": STAGE | {"steps": 2}, "scst": STAGE | {"steps": 1, "samples": 2}, "data.max_tokens": 4}
KEYS |= {"decode.beam": 1, "precision": "fp32", "validate_first": False, "checkpoint": {"every": 99, "keep": 1}}


def write_model(kind: str, root: Path, layers: int | None) -> Path:
    """The tests' tiny SmolVLM with a language model of so many wide layers, or that language model alone."""
    save_chat_model("smolvlm", folder := root / f"{kind}-{layers}")
    config = transformers.AutoConfig.from_pretrained(folder)
    config.text_config.update(WIDE | {"num_hidden_layers": layers} if layers else {})
    torch.manual_seed(0)
    if kind == "hub":
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    else:
        transformers.AutoModelForCausalLM.from_config(config.text_config).save_pretrained(folder)
    return folder


def prepare(kind: str, root: Path, layers: int | None) -> None:
    folder = write_model(kind, root, layers)
    encoder = str(folder) if kind == "hub" else "tiny"
    out = root / f"shards-{kind}-{layers}"
    reelcap.build_shards(root / "captions.csv", media=root, out=out, encoder=encoder, frames=1, quiet=True)


def planned(kind: str, root: Path, layers: int | None, keys: dict):
    own = {"model": {"language": str(root / f"vlm-{layers}"), "dropout": 0}} if kind == "vlm" else {}
    recipe = load_recipe("vlm-tiny" if kind == "vlm" else "tune-small", KEYS, keys, own)
    return plan_run(recipe, ShardFolder(root / f"shards-{kind}-{layers}"), root / "run")


def peak() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def drive(*arguments) -> tuple:
    run = planned(*arguments)
    run.out.mkdir()
    prepare_folder(run, ShardFolder(run.data))
    return run, peak()


def work(run, rank: int, world: int) -> tuple:
    store, events = distributed.FileStore(str(run.out / "group"), world), []
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=world)
    Trainer(run, torch.device("cpu"), InlineScorer(run.rewards()), events.append).train()
    return peak(), [e.metrics["loss/total"] for e in events if isinstance(e, StepEvent) and e.stage == "xe"]


def in_new_processes(function, calls: list[tuple]) -> list:
    with multiprocessing.get_context("fork").Pool(len(calls), maxtasksperchild=1) as pool:
        return pool.starmap(function, calls, chunksize=1)


def measure(world: int, *arguments) -> dict:
    ((run, driver),) = in_new_processes(drive, [arguments])
    peaks, losses = zip(*in_new_processes(work, [(run, rank, world) for rank in range(world)]), strict=True)
    checkpoint = sum(file.stat().st_size for file in run.out.glob("checkpoints/*/*")) / 1e9
    shutil.rmtree(run.out)
    return {"driver": driver, "worker": max(peaks), "checkpoint": checkpoint, "losses": losses[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="+", choices=["vlm", "hub"])
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--layers", type=int, default=20)
    parser.add_argument("--rows", nargs="+", default=["1:0", "4:3"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    gc.freeze()
    with tempfile.TemporaryDirectory() as scratch:
        write_synthetic_set(root := Path(scratch), {"train": 8, "val": 2, "test": 1})
        # Stage 3 gathers every block for each token, which takes long on a CPU.
        names = sorted(path.name for path in root.glob("*.mp4"))
        rows = (f"{name},{name.split('-')[1]},{'ab'[number % 2]}" for number, name in enumerate(names))
        (root / "captions.csv").write_text("\n".join(["media,split,caption", *rows]))
        for kind in options.kinds:
            in_new_processes(prepare, [(kind, root, layers) for layers in (None, options.layers)])
            published = (root / f"{kind}-{options.layers}/model.safetensors").stat().st_size
            for row in options.rows:
                world, stage = map(int, row.split(":"))
                keys = {"deepspeed.zero": stage, "language.tune": "lora" if options.lora else "whole"}
                tiny, large = (measure(world, kind, root, layers, keys) for layers in (None, options.layers))
                sizes = {
                    f"{name} GB": round(large[name] - tiny[name], 3) for name in ("driver", "worker", "checkpoint")
                }
                line = {"model": kind, "weights": published // 4, "workers": world, "stage": stage}
                print(json.dumps(line | sizes | {"losses": large["losses"]}), flush=True)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    restart_as_a_worker()
    main()
