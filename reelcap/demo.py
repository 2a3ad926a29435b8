"""The whole path on synthetic clips: render, build shards, train on two workers, evaluate, caption."""

from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from reelcap.api.evaluation import evaluate
from reelcap.api.shards import build_shards
from reelcap.api.training import TrainResult, train
from reelcap.base.files import output_file
from reelcap.base.storage import Location
from reelcap.base.storage.folders import RUN, SHARDS
from reelcap.datasets.synthetic.shapes import OPPOSITE, Scene, write_synthetic_set
from reelcap.inference.captioning import CaptionModel
from reelcap.inference.reports.page import is_report, report

CLIPS = {"train": 960, "val": 48, "test": 96}
STEPS = {"xe.steps": 250, "scst.steps": 50}  # the recipe's further steps gain little
SHOWN = 6


def run_demo(out: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    clips, shards = out / "synthetic-clips", out / "shards"
    _check_outputs(out)
    console.print(f"1/4 Rendering {sum(CLIPS.values())} synthetic clips into {clips}", soft_wrap=True)
    scenes = write_synthetic_set(clips, CLIPS)
    console.print("2/4 Building shards of frames")
    build_shards(clips / "captions.jsonl", media=clips, out=shards, encoder="tiny", frames=4, store="frames")
    console.print("3/4 Training DC-RL and its encoder on two workers")
    # The two workers share a GPU machine's processor, unless it has a card for each.
    device = "gpu" if torch.cuda.device_count() >= 2 else "cpu"
    result = train("dcrl-tiny", data=shards, out=out / "run", overrides={"cluster.device": device, **STEPS})
    console.print(f"4/4 Captioning {CLIPS['test']} unseen synthetic clips\n")
    _show_captions(console, result.model, clips, {name: scene for name, scene in scenes.items() if "test" in name})
    _show_scores(console, result, shards)
    stages = [stage.model for stage in result.stages.values()]
    report(stages, data=shards, out=out / "report.html", quiet=True)
    console.print(f"{out / 'report.html'} shows both models' captions beside the frames.", soft_wrap=True)
    console.print(f"The model is in {result.model}. To see the run:\n{result.mlflow_ui}", soft_wrap=True)


def _check_outputs(out: Path) -> None:
    """Each step would refuse to overwrite the user's files, but only after minutes of work."""
    SHARDS.check_output(out / "shards")
    RUN.check_output(out / "run")
    if (page := out / "report.html").exists():
        output_file(page, is_report)


def _show_captions(console: Console, folder: Location, clips: Path, unseen: dict[str, Scene]) -> None:
    for name, scene in unseen.items():
        scene.backwards().render_if_missing(clips / f"{name}-backwards.mp4")
    model = CaptionModel(folder)
    forwards, backwards = (model.caption([clips / f"{name}{end}.mp4" for name in unseen]) for end in ("", "-backwards"))
    table = Table("The synthetic clip shows", "Caption", "Played backwards")
    flipped = 0
    for number, (scene, forward, backward) in enumerate(zip(unseen.values(), forwards, backwards, strict=True)):
        flipped += scene.direction in forward.split() and OPPOSITE[scene.direction] in backward.split()
        if number < SHOWN:
            table.add_row(f"{scene.colour} {scene.shape}, {scene.direction}", forward, backward)
    console.print(table)
    console.print(f"The motion word is right both ways for {flipped} of {len(unseen)} clips.\n")


def _show_scores(console: Console, result: TrainResult, shards: Path) -> None:
    table = Table("On the unseen synthetic clips", "CIDEr", "BLEU-4", "ROUGE-L")
    for title, model, shuffle in (
        ("before the self-critical stage", result.stages["xe"].model, False),
        ("after the self-critical stage", result.stages["scst"].model, False),
        ("final model, clips shuffled", result.model, True),
    ):
        scores = evaluate(model, data=shards, shuffle=shuffle, meteor=False, quiet=True).scores
        table.add_row(title, *(f"{value:.1f}" for value in (scores.cider, scores.bleu4, scores.rouge_l)))
    console.print(table)
