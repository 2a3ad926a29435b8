"""Writes format-1/: synthetic shards, runs, models and recipes as release 6bd030f stores them, and its results.

Run it from a checkout of that release, never with today's code:

    PYTHONPATH=$PWD:$PWD/tests python PATH/TO/make.py

Its imports are that release's, so they do not follow the modules when those move.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import distributed

import reelcap
from language_models import save_language_model
from reelcap.api.dry_run import describe_run
from reelcap.datasets.reader import ShardFolder
from reelcap.datasets.synthetic import Scene, write_video
from reelcap.training.events import Stepped
from reelcap.training.logged_model import log_model
from reelcap.training.loop import Trainer
from reelcap.training.recipe_files import load_recipe
from reelcap.training.run import plan_run, prepare_folder
from reelcap.training.tracking import connect

FOLDER = Path(__file__).absolute().parent / "format-1"
SPLITS = ["train"] * 8 + ["val"] * 2 + ["test"] * 2
COLOURS, THAI_COLOURS, CHINESE_COLOURS = ("red", "green", "blue"), ("แดง", "เขียว", "น้ำเงิน"), "红绿蓝"
SMALL = {
    "precision": "fp32",
    "cluster.workers": 1,
    "cluster.device": "cpu",
    "checkpoint.keep": 1,
    "xe.batch_clips": 4,
    "xe.warmup": 2,
    "xe.lr": 0.03,
}
REWARDED = {"scst.steps": 3, "scst.batch_clips": 4}
XLSNET = {"width": 4, "heads": 1, "embedding_width": 4, "factor_width": 2, "detector_width": 4, "tags": 8}
# Each is stopped after the step `stop`, or else trained to its end, and then only its model is kept.
RUNS = {
    "subwords": {
        "recipe": "pooled-tiny",
        "shards": "feature-shards",
        "overrides": SMALL | REWARDED | {"data.lang": "English", "model.width": 4, "xe.steps": 6},
        "stop": 3,
    },
    "tags": {
        "recipe": "xlsnet-small",
        "shards": "feature-shards",
        "overrides": SMALL
        | REWARDED
        | {"data.lang": "english", "model": XLSNET | {"semantics": "tags"}, "detector.steps": 3, "xe.steps": 3},
        "stop": 1,
    },
    "thai": {
        "recipe": "nic-small",
        "shards": "feature-shards",
        "overrides": SMALL | REWARDED | {"data.lang": "th", "data.min_count": 2, "model.width": 4, "xe.steps": 3},
        "stop": 2,
    },
    "frames": {
        "recipe": "nic-tiny",
        "shards": "frame-shards",
        "overrides": SMALL | {"model.width": 16, "xe.steps": 150, "xe.lr": 0.01},
    },
    "chinese": {
        "recipe": "nic-small",
        "shards": "feature-shards",
        "overrides": SMALL
        | {"data.lang": "chinese", "data.tokenizer": "character", "xe.steps": 80}
        | {"model": {"width": 16, "dropout": 0}, "decode": {"samples": 8, "temperature": 1.5}},
    },
    "translator": {
        "recipe": "cta-tiny",
        "shards": "feature-shards",
        "overrides": SMALL
        | {"data.source_lang": "english", "data.lang": "chinese", "xe.steps": 60}
        | {"model": {"frames": "none", "width": 8, "embedding_width": 8, "attention_width": 4}},
    },
}
# Of each model, a packaged recipe and its overrides.
RECIPES = {
    "cta-small": {"data.source_lang": "english", "data.lang": "chinese"},
    "dcrl-small": {"data.lang": "english"},
    "nic-small": {"data.lang": "english"},
    "pooled-tiny": {"data.lang": "english"},
    "vlm-small": {"data.lang": "english", "model.language": "tiny-gpt2"},
    "xlsnet-small": {"data.lang": "english", "model.semantics": "tags", "model.tags": 8, "detector.steps": 3},
}
TO_TRANSLATE = ["A red battery is 50% charged at -5 °C.", "A blue battery is 70% charged at -5 °C."]


def write_inputs(folder):
    rng, rows, plain_rows = np.random.default_rng(0), [], []
    (folder / "features").mkdir(parents=True)
    for number, split in enumerate(SPLITS):
        name, kind = f"synthetic-{number:02d}", number % 3
        colour, charge = COLOURS[kind], 50 + 10 * kind
        short = f"A {colour} battery is {charge}% charged at -5 °C."
        long = f"The {colour} battery, #1 of 1,000, costs $5" + ", and it is still there" * 3 + "."
        chinese = f"一块{CHINESE_COLOURS[kind]}色电池充到{charge}%。"
        thai = f"แบตเตอรี่สี{THAI_COLOURS[kind]}"
        captions = {
            "English": [short, long],
            "Chinese": [chinese, f"电池是{CHINESE_COLOURS[kind]}色的。"],
            "th": [f"{thai} กำลังชาร์จ", f"{thai} วางอยู่บนโต๊ะ"],
        }
        pairs = [{"English": short, "Chinese": chinese}]
        rows.append({"id": name, "media": f"{name}.mp4", "split": split, "captions": captions, "pairs": pairs})
        np.save(folder / "features" / f"{name}.npy", (np.eye(6)[kind] + rng.normal(0, 0.1, (2, 6))).astype(np.float16))
        scene = Scene.random(colour, "circle", "left", rng)
        media = f"{name}.mp4" if number % 2 else f"{name}.png"
        if number % 2:
            write_video(folder / media, [scene.frame(at) for at in (0, 4, 8, 11)])
        else:
            scene.frame(0).resize((48, 48), Image.Resampling.NEAREST).save(folder / media)
        # These rows have no split, so the build assigns them.
        plain_rows.append({"id": name, "media": media, "captions": {"en": [f"A {colour} circle, {charge}% full."]}})
    for file, records in (("features.jsonl", rows), ("media.jsonl", plain_rows)):
        (folder / file).write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in records))


def train(case, out, stop=None):
    """The loss of each step."""
    shards, events = ShardFolder(Path(case["shards"])), []
    run = plan_run(load_recipe(case["recipe"], case["overrides"]), shards, out)
    out.mkdir(parents=True, exist_ok=True)
    prepare_folder(run, shards)
    rewards = run.rewards()

    class Scorer:
        def submit(self, *samples):
            return lambda: rewards(*samples)

    Trainer(run, torch.device("cpu"), Scorer(), events.append, lambda: len(events) + 1 == stop).train()
    return [event.metrics["loss/total"] for event in events if isinstance(event, Stepped)]


def write_logged_model(scratch):
    """The artifacts of the model `frames`, as MLflow stores them."""
    client = connect(f"sqlite:///{scratch}/mlflow.db")
    run = client.create_run(client.create_experiment("released", (scratch / "artifacts").as_uri()))
    log_model(client, run.info.run_id, shutil.copytree(FOLDER / "models/frames", scratch / "model"), 150)
    (description,) = (scratch / "artifacts").rglob("MLmodel")
    shutil.copytree(description.parent, FOLDER / "logged-model")


def write_recipes(scratch):
    """What `train --dry-run` prints, less the comments that hold absolute paths."""
    (FOLDER / "recipes").mkdir()
    with chdir(scratch):
        save_language_model("gpt2", Path("tiny-gpt2"))
        for name, overrides in RECIPES.items():
            printed = describe_run(name, str(FOLDER / "feature-shards"), "unused", overrides).splitlines()
            kept = [line for line in printed if not line.startswith(("# data:", "# output:", "# mlflow:"))]
            (FOLDER / "recipes" / f"{name}.yaml").write_text("\n".join(kept) + "\n")


def main(scratch):
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    os.chdir(FOLDER)
    write_inputs(Path("inputs"))
    built = {
        "feature-shards": reelcap.build_shards(
            "inputs/features.jsonl", features="inputs/features", out="feature-shards"
        ),
        "frame-shards": reelcap.build_shards("inputs/media.jsonl", encoder="tiny", frames=2, out="frame-shards"),
    }
    expected = {"fingerprints": {name: summary.fingerprint for name, summary in built.items()}, "runs": {}}
    for name, case in RUNS.items():
        if "stop" in case:
            train(case, Path("stopped", name), case["stop"])
            shutil.copytree(Path("stopped", name), scratch / name)
            expected["runs"][name] = case | {"losses": train(case, scratch / name)}
        else:
            train(case, scratch / name)
            shutil.copytree(scratch / name / "model", Path("models", name))
    media = sorted(str(path) for path in Path("inputs").glob("synthetic-*"))
    features = sorted(map(str, Path("inputs/features").iterdir()))
    expected["captions"] = {
        name: dict(zip(files, reelcap.caption(f"models/{name}", files), strict=True))
        for name, files in (("frames", media), ("chinese", features))
    }
    expected["translations"] = dict(
        zip(TO_TRANSLATE, reelcap.translate("models/translator", TO_TRANSLATE), strict=True)
    )
    Path("expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")
    write_logged_model(scratch)
    write_recipes(scratch)
    for lock in FOLDER.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as temporary:
        distributed.init_process_group(
            "gloo", store=distributed.FileStore(f"{temporary}/store", 1), rank=0, world_size=1
        )
        main(Path(temporary))
        distributed.destroy_process_group()
