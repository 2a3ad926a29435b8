"""reelcap reads, replaces and deletes only what it wrote."""

import json
import shutil

import pytest

import reelcap
from reelcap import ReelcapError
from reelcap.base.files import exclusive, staged_folder, write_result
from reelcap.base.storage.cache import Cache
from reelcap.datasets.media.files import files_under
from reelcap.datasets.synthetic.shapes import write_synthetic_set
from reelcap.demo import run_demo
from reelcap.training.tracking.events import StepEvent
from support import prepare, train_here

SETTINGS = {"checkpoint.every": 2, "xe.steps": 4, "xe.validate_every": 2, "scst.steps": 2}
USERS_DOCUMENTS = ['{"lr": 0.1}', '{"format_version": 1, "recipe": "pancakes"}', "[1]", "not JSON", ""]


def put(folder, *names, text="mine"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def stopped(feature_shards, process_group, tmp_path_factory):
    """A run with the checkpoints of steps 0 and 2."""

    def stop(event):
        if isinstance(event, StepEvent) and event.step == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train_here(feature_shards, out := tmp_path_factory.mktemp("stopped"), SETTINGS, stop)
    return out


@pytest.fixture
def run(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "run")


@pytest.mark.parametrize("text", USERS_DOCUMENTS)
def test_a_users_run_json_does_not_make_a_run_folder(feature_shards, tmp_path, text):
    put(tmp_path, "run.json", "stages/xe/results.txt", text=text)
    before = contents(tmp_path)
    with pytest.raises(ReelcapError, match=r"already holds run\.json"):
        prepare(feature_shards, tmp_path)
    with pytest.raises(ReelcapError, match=r"already holds run\.json"):
        reelcap.train("dcrl-tiny", data=feature_shards, out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_notes_and_copies_inside_a_run_outlive_training(run, feature_shards, tmp_path):
    notes = ["model/notes.txt", "model/plots/a.png", "stages/xe/results.txt", "stages/scst/todo.txt", "journal/a.json"]
    notes += ["checkpoints/step-000000002/why.txt", "checkpoints/step-000000004/why.txt", "journal/step-000000099.json"]
    put(run, *notes)
    copies = [run / "checkpoints" / name for name in ("step-000000001", "step-999999999", "step-000000002.bak")]
    for copy in copies:
        shutil.copytree(run / "checkpoints/step-000000002", copy)
    moved = (run / "checkpoints/step-000000000").rename(tmp_path / "other disk")
    (run / "checkpoints/step-000000000").symlink_to(moved)
    kept = [contents(folder) for folder in (*copies, moved)]

    train_here(feature_shards, run, SETTINGS)
    assert [(run / name).read_text() for name in notes] == ["mine"] * len(notes)
    assert [contents(folder) for folder in (*copies, moved)] == kept
    assert list(contents(run / "checkpoints/step-000000002")) == ["why.txt"]
    assert all((run / f"checkpoints/step-00000000{step}/weights.safetensors").exists() for step in (4, 6))
    assert json.loads((run / "stages/scst/config.json").read_text())["validated"]["step"] == 6


IN_THE_WAY = {
    "stages/scst": lambda path: put(path, "config.json", text='{"hidden_size": 8}'),
    "model": lambda path: path.symlink_to(path.rename(path.parent.with_name("elsewhere"))),
    "checkpoints/step-000000004": lambda path: shutil.copytree(path.with_name("step-000000002"), path),
    "checkpoints/step-000000006": lambda path: put(path, "checkpoint.json", "weights.safetensors", text="{}"),
}


@pytest.mark.parametrize("name", IN_THE_WAY)
@pytest.mark.slow
def test_what_stands_where_training_will_write_is_named_before_any_step(run, feature_shards, name):
    IN_THE_WAY[name](run / name)
    before = contents(run.parent)
    with pytest.raises(ReelcapError, match=f"{name} is not"):
        prepare(feature_shards, run, SETTINGS)
    assert contents(run.parent) == before


@pytest.mark.parametrize("killed", [False, True])
def test_replacing_a_folder_keeps_the_other_files_in_it(tmp_path, killed):
    put(tmp_path / "model", "weights")
    put(tmp_path / (".model.previous" if killed else "model"), "weights", "notes/a.txt")
    with staged_folder(tmp_path / "model") as scratch:
        put(scratch, "weights", text="new")
    assert contents(tmp_path) == {"model/weights": b"new", "model/notes/a.txt": b"mine"}


@pytest.mark.parametrize("text", USERS_DOCUMENTS)
def test_media_beside_a_users_document_is_found(tmp_path, text):
    names = [f"{kind}/{kind}.json" for kind in ("run", "build", "translation", "config")] + ["store/mlflow.db"]
    names += [name.replace(".json", ".mp4") for name in names[:-1]] + [
        "run/model/a.png",
        "store/mlflow-artifacts/a.png",
    ]
    put(tmp_path, *names, text=text)
    assert files_under(tmp_path) == sorted(tmp_path / name for name in names)


@pytest.mark.parametrize("marked", [True, False], ids=["this release", "the first release"])
@pytest.mark.slow
def test_only_reelcaps_own_output_is_passed_over(run, feature_shards, tmp_path, marked):
    shards = shutil.copytree(feature_shards, tmp_path / "shards")
    if not marked:
        old = {"format_version": 1, "visual": {}, "vocab_size": None, "recipe": {}, "data_fingerprint": ""}
        put(tmp_path, "run/run.json", "shards/build.json", text=json.dumps(old))
    put(tmp_path, "run/a.mp4", "shards/more/b.mp4")
    assert files_under(tmp_path) == [run / "a.mp4", shards / "more/b.mp4"]


@pytest.mark.parametrize("name", ["comparison.json", "plain/seed-0/run.json", "plain/seed-0/outcome.json"])
def test_a_comparison_refuses_a_users_document_before_training(feature_shards, tmp_path, name):
    put(tmp_path, "set.yaml", text="version: 1\nrecipe: nic-tiny\nvariants: {plain: {}, other: {}}")
    put(out := tmp_path / "out", name, text="{}")
    with pytest.raises(ReelcapError, match=f"already holds {name.rpartition('/')[2]}"):
        reelcap.compare(tmp_path / "set.yaml", data=feature_shards, out=out, seeds=1)
    assert contents(out) == {name: b"{}"}


@pytest.mark.parametrize("name", ["synthetic-clips/captions.jsonl", "report.html", "run/run.json", "shards/a.tar"])
def test_the_demo_refuses_a_users_file_before_it_renders(tmp_path, name):
    put(tmp_path, name)
    with pytest.raises(ReelcapError, match=name.rpartition("/")[2]):
        run_demo(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_synthetic_clips_are_rendered_again_only_where_missing(tmp_path):
    write_synthetic_set(tmp_path, {"train": 2})
    whole = contents(tmp_path)
    (tmp_path / "synthetic-train-0000.mp4").unlink()
    write_synthetic_set(tmp_path, {"train": 2})
    assert contents(tmp_path) == whole


def test_a_users_lock_file_is_not_taken(tmp_path):
    put(tmp_path, ".lock")
    with pytest.raises(ReelcapError, match=r"already holds \.lock"), exclusive(tmp_path):
        pass
    assert contents(tmp_path) == {".lock": b"mine"}


def test_an_output_file_is_written_through_a_link(feature_shards, tmp_path):
    (tmp_path / "latest.png").symlink_to("sheet.png")
    reelcap.inspect_shards(feature_shards, sheet=tmp_path / "latest.png")
    assert (tmp_path / "latest.png").is_symlink() and (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")


def test_the_cache_evicts_only_its_own_entries(tmp_path):
    put(tmp_path, "en/clip.mp4", "de/" + "a" * 40, text="mine" * 100)
    Cache(tmp_path, 300).get("key", lambda: bytes(100), lambda data: True)
    assert {"en/clip.mp4", "de/" + "a" * 40} < contents(tmp_path).keys()


@pytest.mark.parametrize("name", ["p.json", "p.json.gz", "report.html", "sheet.png"])
@pytest.mark.slow
def test_a_result_is_replaced_unless_it_was_edited(model_folder, feature_shards, tmp_path, name):
    def write(split):
        if name == "sheet.png":
            reelcap.inspect_shards(feature_shards, sheet=file)
        elif name == "report.html":
            reelcap.report(model_folder, data=feature_shards, out=file, split=split, clips=0, quiet=True)
        else:
            reelcap.evaluate(model_folder, data=feature_shards, predictions=file, split=split, meteor=False, quiet=True)

    file = tmp_path / name
    write("val")
    write("test")
    assert list(tmp_path.glob("[!.]*")) == [file]
    file.write_bytes(edited := file.read_bytes() + b"corrected")
    with pytest.raises(ReelcapError, match="has been edited"):
        write("test")
    assert file.read_bytes() == edited


def test_a_result_that_may_have_been_edited_is_copied_before_it_is_replaced(tmp_path):
    put(tmp_path, "p.json", "p.json.~1~", text="without a checksum")
    write_result(tmp_path / "p.json", b"first")
    put(tmp_path, "p.json", text="edited while the command ran")
    for content in (b"second", b"third"):
        write_result(tmp_path / "p.json", content)
    found = [path.read_text() for path in sorted(tmp_path.glob("p.json*"))]
    assert found == ["third", "without a checksum", "without a checksum", "edited while the command ran"]
