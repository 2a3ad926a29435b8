"""Time both stages of tuning a hub model beside TRL, and report each contender's peak memory.

    pip install trl
    python benchmarks/beside_trl.py ANNOTATIONS MEDIA

Every contender runs in a process of its own, one after another, with the same model, frames, LoRA adapter, captions and
samples. TRL gets its SFTTrainer and RLOOTrainer, without gradient checkpointing or a KL penalty, which would slow it.
The first step of each is not timed.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from torch import distributed

import reelcap
from bare_step import InlineScorer, restart_as_a_worker
from reelcap.datasets.annotations import read_references
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.rewards import CiderReward
from reelcap.models.hub.processor import HubConfig
from reelcap.models.precision import best_device, uses_bf16
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import StepEvent
from timing import header, row

CAPTIONS, SAMPLES, RANK, MAX_TOKENS, CLIPS = 8, 5, 16, 32, 16
STAGES = {"xe": "Cross-entropy", "scst": "Self-critical"}
CIDER_ALONE = {"scst.reward": "cider", "scst.grounding": 0, "scst.stock_penalty": 0, "scst.cross_entropy": 0}  # as TRL
PROMPT, DEVICE = HubConfig(name="hub").prompt, best_device()


def with_reelcap(folder, stage, store, options):
    settings = {"xe.steps": 0, "scst.steps": 0, f"{stage}.steps": 1 + options.steps, f"{stage}.lr": 1e-9}
    settings |= {f"{stage}.batch_clips": options.batch, "xe.captions": CAPTIONS, "scst.samples": SAMPLES}
    settings |= {"language.rank": RANK, "data.max_tokens": MAX_TOKENS, "validate_first": False}
    shards, events = ShardFolder(folder / store), []
    run = plan_run(load_recipe("tune-small", settings, CIDER_ALONE), shards, folder / f"{stage}-{store}")
    run.out.mkdir()
    prepare_folder(run, shards)
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    backend, rendezvous = "nccl" if DEVICE.type == "cuda" else "gloo", distributed.FileStore(f"{run.out}.group", 1)
    distributed.init_process_group(backend, store=rendezvous, rank=0, world_size=1)
    Trainer(run, DEVICE, InlineScorer(run.rewards()), events.append).train()
    return (
        statistics.mean(event.metrics["time/step"] for event in events[1:] if isinstance(event, StepEvent))
        / options.batch
    )


def with_trl(folder, stage, options):
    import transformers
    import trl
    from peft import LoraConfig

    from datasets import Dataset

    shards = ShardFolder(folder / "frames")
    samples = [shards.read(shard, at) for shard in shards.shards("train") for at in range(shard.count)]
    dtype = torch.bfloat16 if uses_bf16("auto", DEVICE) else torch.float32
    model = transformers.AutoModelForImageTextToText.from_pretrained(options.model, dtype=dtype)
    processor = transformers.AutoProcessor.from_pretrained(options.model, do_image_splitting=False, padding_side="left")
    language = set(model.get_decoder().modules())
    targets = [
        name for name, layer in model.named_modules() if layer in language and isinstance(layer, torch.nn.Linear)
    ]
    ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    def question(sample):
        images = [Image.fromarray(frame) for frame in sample.streams["frames"]]
        return {"images": images, "prompt": [{"role": "user", "content": PROMPT}]}

    shared = {"processing_class": processor, "callbacks": [Clock()]}
    shared["peft_config"] = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=targets)
    settings = {"output_dir": str(folder / "trl"), "max_steps": 1 + options.steps, "learning_rate": 1e-9}
    settings |= {"bf16": dtype is torch.bfloat16, "use_cpu": DEVICE.type == "cpu", "gradient_checkpointing": False}
    settings |= {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
    if stage == "xe":
        rows = [
            question(sample) | {"completion": [{"role": "assistant", "content": caption}]}
            for sample in samples
            for caption in sample.captions["en"][:CAPTIONS]
        ]
        config = trl.SFTConfig(per_device_train_batch_size=options.trl_batch * CAPTIONS, max_length=None, **settings)
        trainer = trl.SFTTrainer(model, config, train_dataset=Dataset.from_list(rows), **shared)
    else:
        reward = CiderReward(shards.captions("train", "en"))

        def cider(completions, clip, **_):
            return reward(clip, [turns[0]["content"] for turns in completions], [True] * len(clip)).ravel().tolist()

        rows = Dataset.from_list([question(sample) | {"clip": sample.id} for sample in samples])
        settings |= {"num_generations": SAMPLES, "max_completion_length": MAX_TOKENS, "beta": 0.0}
        config = trl.RLOOConfig(per_device_train_batch_size=options.trl_batch * SAMPLES, **settings)
        trainer = trl.RLOOTrainer(model, cider, config, train_dataset=rows, **shared)
    trainer.train()
    return (ends[-1] - ends[0]) / options.steps / options.trl_batch


def build(folder, options):
    clips = [clip for clip in read_references([options.annotations]) if clip.split == "train"][:CLIPS]
    rows = ({"id": clip.id, "media": clip.media, "split": "train", "captions": clip.captions} for clip in clips)
    (folder / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for store in ("features", "frames"):
        settings = {"encoder": options.model, "frames": options.frames, "store": store, "quiet": True}
        reelcap.build_shards(folder / "clips.jsonl", media=options.media, out=folder / store, **settings)


def compare(options):
    with TemporaryDirectory(prefix="reelcap-") as folder:
        build(Path(folder), options)
        header("Stage", "Contender", "Seconds a clip", "Times TRL's rate", "Peak memory, GB")
        for stage in options.stages:
            title, found = STAGES[stage], {}
            for name, label in {"trl": "TRL", "features": "reelcap on tokens", "frames": "reelcap on frames"}.items():
                line = [sys.executable, *sys.argv, "--contender", folder, stage, name]
                seconds, memory = found[name] = json.loads(subprocess.check_output(line).splitlines()[-1])
                row(title, label, f"{seconds:.2f}", f"{found['trl'][0] / seconds:.1f}", f"{memory:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("media", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--frames", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch", type=int, default=8, help="clips in a step of reelcap")
    parser.add_argument(
        "--trl-batch", type=int, default=1, help="clips in a step of TRL, which has a row for each text"
    )
    parser.add_argument("--contender", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.contender:
        restart_as_a_worker()
        sys.exit(compare(arguments))
    where, which, who = Path(arguments.contender[0]), *arguments.contender[1:]
    taken = with_trl(where, which, arguments) if who == "trl" else with_reelcap(where, which, who, arguments)
    print(json.dumps([taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]))
