"""`reelcap compare` with real Ray and MLflow."""

import json
import statistics
import sys
from contextlib import redirect_stdout
from io import StringIO
from unittest.mock import patch

import pytest
import yaml
from mlflow import MlflowClient

import reelcap
from reelcap.cli import main
from support import SHORT, train_here

SETTINGS = SHORT | {"xe.steps": 20, "xe.validate_every": 20, "scst.reward": {"cider": 1, "bleu4": 1}}
SETTINGS |= {"cluster.threads": 1}
VARIANTS = {
    "plain": {"train": {"scst.steps": 0}},
    "plain+rl": None,
    "blind": {"train": None, "model": "plain+rl", "shuffle": True, "against": "plain+rl"},
}


def write_set(folder, **fields):
    fields = {"recipe": "nic-tiny", "settings": SETTINGS, "equal_steps": True, "variants": VARIANTS} | fields
    (folder / "set.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
    return folder / "set.yaml"


@pytest.fixture(scope="module")
def compared(feature_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    arguments = "compare", write_set(folder), "--data", feature_shards, "--out", folder / "out", "--no-meteor"
    line = ["reelcap", *map(str, arguments), "--seeds", "1", "--parallel", "2", "--json"]
    with patch.object(sys, "argv", line), redirect_stdout(StringIO()) as printed, pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == 0
    return folder / "out", arguments, json.loads(printed.getvalue())


def test_variants_are_children_of_one_run_and_take_equal_steps(compared):
    _, _, printed = compared
    client = MlflowClient(printed["mlflow_uri"])
    runs = {
        run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("reelcap").experiment_id])
    }
    assert runs.keys() == {"set", "plain seed 0", "plain+rl seed 0"}
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert "test-table.md" in [artifact.path for artifact in client.list_artifacts(printed["mlflow_run_id"])]
    for row in printed["rows"][:2]:
        child = runs[f"{row['name']} seed 0"]
        assert child.data.tags["mlflow.parentRunId"] == printed["mlflow_run_id"] == runs["set"].info.run_id
        assert child.data.metrics["final/test/cider"] == row["means"]["cider"]
        assert len(client.get_metric_history(child.info.run_id, "loss/total")) == 24


def test_rows_hold_what_evaluate_gives(compared, feature_shards):
    out, _, printed = compared
    models = (
        ("plain/seed-0/stages/xe", False),
        ("plain+rl/seed-0/stages/scst", False),
        ("plain+rl/seed-0/stages/scst", True),
    )
    ciders = [
        reelcap.evaluate(out / at, data=feature_shards, shuffle=blind, meteor=False).scores.cider
        for at, blind in models
    ]
    assert [row["means"]["cider"] for row in printed["rows"]] == pytest.approx(ciders)
    assert [row["against"] for row in printed["rows"]] == [None, "plain", "plain+rl"]
    assert [row["difference"] for row in printed["rows"][1:]] == pytest.approx(
        [ciders[1] - ciders[0], ciders[2] - ciders[1]]
    )


def test_finished_runs_are_skipped_and_more_seeds_give_a_spread(
    compared, cli, feature_shards, process_group, monkeypatch
):
    out, arguments, first = compared
    for name, changes in (("plain", {"scst.steps": 0, "xe.steps": 24}), ("plain+rl", {})):
        train_here(feature_shards, out / name / "seed-1", SETTINGS | changes | {"seed": 1}, recipe="nic-tiny")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    second = json.loads(cli(*arguments, "--seeds", 2, "--json")[1].out)
    assert second["mlflow_run_id"] == first["mlflow_run_id"]
    for before, row in zip(first["rows"], second["rows"], strict=True):
        assert row["scores"]["cider"][0] == before["means"]["cider"] != row["scores"]["cider"][1]
        assert row["spreads"]["cider"] == pytest.approx(statistics.stdev(row["scores"]["cider"]))
    row = second["rows"][1]
    assert row["interval"][0] <= row["difference"] <= row["interval"][1]
    line = cli(*arguments, "--seeds", 2)[1].out.splitlines()[3]
    assert f"{row['means']['cider']:.1f} ± " in line and f"{row['difference']:+.1f} (" in line
    assert "holds another run (xe.lr was" in cli(*arguments, "xe.lr=0.5")[0]
