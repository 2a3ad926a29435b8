"""What reaches MLflow, and in which store. The stores are real; the events are made up, so no cluster starts."""

import json
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import mlflow
import pytest
from mlflow import MlflowClient

import reelcap
from reelcap import ReelcapError
from reelcap.datasets.media.files import files_under
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ValidationResult
from reelcap.training.comparisons.runs import ParentRun, shared_store
from reelcap.training.run.record import RunRecord
from reelcap.training.tracking.events import ShownCaption, StepEvent, ValidationEvent
from reelcap.training.tracking.mlflow_store import connect, tracking_uri
from reelcap.training.tracking.tracker import Tracker
from support import plan


@pytest.fixture(scope="module")
def shards(feature_shards):
    return ShardFolder(feature_shards)


@pytest.fixture(scope="module")
def template(feature_shards, tmp_path_factory):
    return plan(feature_shards, tmp_path_factory.mktemp("unused"), {"mlflow.log_model": False}, "nic-tiny")


@pytest.fixture
def log(template, shards):
    """Log steps, each with a validation, for the run in a folder. Returns the tracker."""
    examples = [ShownCaption(clip, "a shape", captions) for clip, captions in shards.captions("val", "en").items()]

    def log(out, steps=(1,), **settings):
        recipe = template.recipe.model_copy(update={"mlflow": template.recipe.mlflow.model_copy(update=settings)})
        if not (out / RunRecord.FILE).exists():
            out.mkdir(parents=True, exist_ok=True)
            RunRecord(recipe=recipe, data_fingerprint=shards.manifest.fingerprint()).save(out)
        tracker = Tracker(replace(template, recipe=recipe, out=out), shards, out.name, None, pytest.fail)
        for step in steps:
            validated = ValidationResult(stage="xe", step=step, scores={"cider": step, "loss": 1 / step})
            tracker.log([StepEvent("xe", step, {"loss/total": 1.0}), ValidationEvent(validated, True, examples)])
        tracker.close("FINISHED")
        return tracker

    return log


def steps_of(tracker, metric="val/loss"):
    return sorted(point.step for point in MlflowClient(tracker.uri).get_metric_history(tracker.run_id, metric))


def runs_in(folder):
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return {
        run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("reelcap").experiment_id])
    }


@pytest.mark.slow
def test_siblings_that_start_together_share_the_store_that_mlflow_ui_opens(log, template, shards, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(log, [tmp_path / "runs" / name for name in "abcd"]))
    out = tmp_path / "runs/ablation"
    out.mkdir()
    child = replace(template, recipe=shared_store(template.recipe, out), out=out / "plain/seed-0")
    assert ParentRun(child, out, "set").run_id == ParentRun(child, out, "set").run_id

    runs = runs_in(tmp_path / "runs")
    assert sorted(runs) == [*"abcd", "set"] and list(tmp_path.rglob("*.db")) == [tmp_path / "runs/mlflow.db"]
    (used,) = runs["a"].inputs.dataset_inputs
    assert used.dataset.digest == shards.manifest.fingerprint()
    assert mlflow.data.get_source(used.dataset).load() == str(shards.path)
    assert list(tmp_path.rglob("*.png")) and files_under(tmp_path) == []  # the tables' pictures are no one's media


def test_a_run_with_a_store_of_its_own_stays_in_it(log, model_folder, clips, tmp_path, monkeypatch):
    first = log(tmp_path / "old", uri=f"sqlite:///{tmp_path}/old/mlflow.db")
    log(tmp_path / "new")
    log(tmp_path / "new/nested")
    (shutil.copytree(model_folder, tmp_path / "old/model") / "notes.txt").write_text("private")
    again = log(tmp_path / "old", (1, 2), log_model=True)
    assert (again.uri, again.run_id, steps_of(again)) == (first.uri, first.run_id, [1, 2])
    assert log(tmp_path / "new").uri == f"sqlite:///{tmp_path}/mlflow.db" and list(runs_in(tmp_path)) == ["new"]

    assert list(tmp_path.rglob("notes.txt")) == [tmp_path / "old/model/notes.txt"]
    shutil.rmtree(tmp_path / "old/model")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", again.uri)
    clip = str(clips / "synthetic-test-0000.mp4")
    assert mlflow.pyfunc.load_model(f"runs:/{again.run_id}/model").predict(clip) == reelcap.caption(model_folder, clip)


def test_a_renamed_folder_continues_its_run_and_a_copy_starts_another(log, tmp_path):
    first = log(tmp_path / "a")
    assert log((tmp_path / "a").rename(tmp_path / "b"), (1, 2)).run_id == first.run_id
    copy = log(shutil.copytree(tmp_path / "b", tmp_path / "c"), (1, 2, 3))
    assert (steps_of(first), steps_of(copy)) == ([1, 2], [1, 2, 3])


def test_a_store_that_was_moved_writes_and_finds_its_artifacts_in_the_new_place(log, model_folder, tmp_path):
    shutil.copytree(model_folder, tmp_path / "runs/a/model")
    first = log(tmp_path / "runs/a", log_model=True)
    client = MlflowClient(log((tmp_path / "runs").rename(tmp_path / "moved") / "b").uri)
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]
    (model,) = client.search_logged_models(["1"])
    for uri, name in [
        (model.artifact_location, "MLmodel"),
        (client.get_run(first.run_id).info.artifact_uri, "samples"),
    ]:
        assert Path(uri.removeprefix("file://"), name).exists()


def another_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE runs (miles)")


def an_older_store(path):
    connect(f"sqlite:///{path}")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")


@pytest.mark.parametrize("make", [lambda path: path.write_text("mine"), another_database, an_older_store])
def test_a_file_that_is_not_a_current_store_is_left_alone(log, template, tmp_path, make):
    make(tmp_path / "mlflow.db")
    before = (tmp_path / "mlflow.db").read_bytes()
    assert log(tmp_path / "a").uri == f"sqlite:///{tmp_path}/a/mlflow.db"
    assert (tmp_path / "mlflow.db").read_bytes() == before
    (tmp_path / "b").mkdir()
    make(tmp_path / "b/mlflow.db")
    with pytest.raises(ReelcapError, match=r"b/mlflow\.db is not a store"):
        tracking_uri(template.recipe, tmp_path / "b")


def test_under_a_parent_that_cannot_be_written_a_run_has_its_own_store(template, tmp_path):
    tmp_path.chmod(0o555)
    os.seteuid((user := os.geteuid()) or 65534)  # root may write anywhere
    try:
        assert tracking_uri(template.recipe, tmp_path / "a") == f"sqlite:///{tmp_path}/a/mlflow.db"
    finally:
        os.seteuid(user)
        tmp_path.chmod(0o755)


@pytest.mark.slow
def test_logging_goes_on_past_the_limit_of_mlflows_list_of_tables(log, shards, tmp_path):
    tracker = log(tmp_path / "a", range(1, 139))
    client = MlflowClient(tracker.uri)
    cut = json.dumps([{"path": f"samples/step-{step:09d}.json", "type": "table"} for step in range(1, 140)])[:8000]
    client.set_tag(tracker.run_id, "mlflow.loggedArtifacts", cut)  # as `log_table` leaves it
    log(tmp_path / "a", range(1, 201))

    assert steps_of(tracker) == steps_of(tracker, "best/cider") == list(range(1, 201))
    assert len(client.list_artifacts(tracker.run_id, "samples")) == 200
    assert client.get_run(tracker.run_id).info.status == "FINISHED" and not RunRecord.load(tmp_path / "a").mlflow_behind
    table = client.load_table("1", "samples/step-000000200.json", [tracker.run_id])
    assert list(table["id"]) == list(shards.captions("val", "en")) and set(table["step"]) == {200}
    assert len(list(tmp_path.rglob("*.png"))) == len(table)
    assert all(list(tmp_path.rglob(cell["filepath"])) for cell in table["picture"])


def test_a_deleted_experiment_is_named(log, tmp_path):
    MlflowClient(log(tmp_path / "a").uri).delete_experiment("1")
    with pytest.raises(ReelcapError, match=r"reelcap was deleted .* set mlflow\.experiment"):
        log(tmp_path / "b")


def test_a_mount_point_has_its_own_store(template):
    assert os.path.ismount("/dev/shm")  # nothing is written there
    if not os.access("/dev", os.W_OK):
        pytest.skip("the parent cannot be written, so that rule would apply anyway")
    assert tracking_uri(template.recipe, Path("/dev/shm")) == "sqlite:////dev/shm/mlflow.db"


@pytest.mark.parametrize(("mode", "store"), [(0o700, "a/"), (0o750, "a/"), (0o755, "")])
def test_a_private_folders_pictures_and_model_stay_in_it(template, tmp_path, mode, store):
    (tmp_path / "a").mkdir()
    (tmp_path / "a").chmod(mode)
    tmp_path.chmod(0o755)
    assert tracking_uri(template.recipe, tmp_path / "a") == f"sqlite:///{tmp_path}/{store}mlflow.db"
