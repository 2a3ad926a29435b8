"""Training and inference know a model only through Policy and Processor."""

import ast
import re
from pathlib import Path

import pytest

import reelcap
from reelcap.models.registry import model_names
from reelcap.training.tracking.events import StepEvent
from support import train_here

RECIPE = """
model: {name: "own_policy:Bigram"}
shrink: {steps: 2}
table: {lr_scale: 3}
xe: {lr: 0.1}
scst: {kl: 0.1}
"""


def test_a_policy_in_one_file_trains_in_every_stage_and_captions(
    feature_shards, clips, process_group, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    overrides = {"xe.steps": 30, "xe.validate_every": 30}
    events = train_here(feature_shards, tmp_path / "run", overrides, recipe=str(tmp_path / "recipe.yaml"))
    steps = [event for event in events if isinstance(event, StepEvent)]
    assert [step.stage for step in steps] == ["shrink"] * 2 + ["xe"] * 30 + ["scst"] * 4
    assert "loss/size" in steps[0].metrics and steps[31].metrics["loss/words"] < steps[2].metrics["loss/words"] / 2

    model, clip = tmp_path / "run/model", "synthetic-test-0000"
    stored = reelcap.evaluate(model, data=feature_shards, meteor=False, samples=4, ensemble=model).captions[clip]
    assert reelcap.caption(model, clips / f"{clip}.mp4", samples=4, ensemble=model) == [stored] != [""]
    assert reelcap.report(model, data=feature_shards, out=tmp_path / "report.html")


@pytest.mark.parametrize("package", ["training", "cluster", "inference"])
def test_the_upper_layers_name_no_model_and_none_of_its_particulars(package):
    particulars = [
        "detector",
        "resampler",
        "tag_count",
        "text_tower",
        "language_model",
        "Captioner",
        "word_prior",
        "HubPolicy",
    ]
    named = re.compile(rf"\b({'|'.join([*set(model_names()) - {'hub'}, *particulars])})\b", re.IGNORECASE)
    files = list((Path(reelcap.__file__).parent / package).rglob("*.py"))
    found = {file.name: match[0] for file in files if (match := named.search(ast.unparse(ast.parse(file.read_text()))))}
    assert not found and len(files) > 5
