"""Captioning an archive in one process: what is committed, continued and refused, and what the rows hold."""

import csv
import json
import math
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import reelcap
from namespaces import run_isolated
from reelcap import ReelcapError
from reelcap.datasets.media import isolation
from reelcap.datasets.media.loading import media_seconds
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.metrics.fluency import loops
from reelcap.inference.archive import journal
from support import train_here

pytestmark = pytest.mark.slow
TESTS = Path(__file__).parents[1]
# A decoder's process imports this as it starts. It hangs or crashes inside C, as a broken decoder would.
FAULTS = """
import av, ctypes
opened = av.open
def faulty(file, *arguments, **options):
    if "hangs" in str(file):
        ctypes.PyDLL(None).pause()
    if "crashes" in str(file):
        ctypes.string_at(0)
    return opened(file, *arguments, **options)
av.open = faulty
"""


@pytest.fixture
def videos(clips, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    return [Path(shutil.copy(clips / f"synthetic-train-000{n}.mp4", f"videos/{n}.mp4")) for n in range(5)]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("reelcap.models.captioner.processor.CaptionerProcessor.batch_size", 2)


def rows_of(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def caption(model, media="videos", out="a.jsonl", **options):
    return reelcap.caption_archive(model, media, out=out, quiet=True, **options)


def test_bad_files_cost_only_themselves(cli, model_folder, videos, tmp_path, monkeypatch):
    (tmp_path / "faults").mkdir()
    (tmp_path / "faults/sitecustomize.py").write_text(FAULTS)
    monkeypatch.syspath_prepend(tmp_path / "faults")
    monkeypatch.setattr(isolation, "_idle", [])
    monkeypatch.setattr(isolation, "STALL_SECONDS", 3)
    odd = [shutil.copy(videos[0], f"videos/{name}.mp4") for name in ("-=[x] %d\n", "caf\udce9", "猫;'\"")]
    whole = videos[0].read_bytes()
    for name, content in {"crashes": whole, "cut": whole[: len(whole) // 2], "empty": b"", "hangs": whole}.items():
        Path(f"videos/{name}.mp4").write_bytes(content)
    os.mkfifo("videos/pipe.mp4")
    Path("videos/unreadable.mp4").symlink_to("/proc/self/mem")  # even for root
    status, _ = cli("caption", model_folder, "videos", "--out", "a.jsonl")
    good = sorted(map(str, [*videos, *odd]))
    assert [(row["media"], row["caption"]) for row in rows_of("a.jsonl")] == list(
        zip(good, reelcap.caption(model_folder, good), strict=True)
    )
    failures = {Path(row["media"]).stem: row["error"] for row in rows_of("a.jsonl.failures.jsonl")}
    assert list(failures) == ["crashes", "cut", "empty", "hangs", "pipe", "unreadable"]
    assert failures["crashes"] == "the decoder crashed (Segmentation fault)"
    assert failures["hangs"] == "the decoder hung for 3 s"
    assert status.startswith("error: 6 of 14 could not be captioned") and "a.jsonl.failures.jsonl lists" in status
    for name in failures:
        Path(f"videos/{name}.mp4").unlink()
    assert cli("caption", model_folder, "videos", "--out", "a.jsonl")[0] == 0
    assert not Path("a.jsonl.failures.jsonl").exists()


@pytest.mark.parametrize("batches", [1, 4])
def test_a_stopped_run_goes_on_even_inside_a_video(model_folder, videos, film, small_batches, monkeypatch, batches):
    media, describe, calls = [film, "videos"], reelcap.CaptionModel.describe_parts, []
    caption(model_folder, media, "whole.jsonl", window=1.5)

    def stopping(*arguments, **options):
        if len(calls) == batches:
            raise KeyboardInterrupt
        calls.append(found := describe(*arguments, **options))
        return found

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reelcap.CaptionModel, "describe_parts", stopping)
        caption(model_folder, media, window=1.5)
    with pytest.raises(ReelcapError, match=r"begun with another --window \(1.5\).*choose another --out"):
        caption(model_folder, media, window=2)
    assert not Path("a.jsonl").exists()
    summary = caption(model_folder, media, window=1.5)
    assert (summary.rows, summary.new_rows) == (11, 11 - sum(map(len, calls)))
    assert Path("a.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()


def test_only_new_and_changed_files_are_captioned_and_no_row_is_lost(model_folder, videos, film):
    assert caption(model_folder, ["videos", "./videos/0.mp4"]).rows == 5
    before = rows_of("a.jsonl")
    assert caption(model_folder, Path("videos").absolute()).new_rows == 0
    shutil.copy(videos[4], videos[1])
    videos[2].unlink()
    summary = caption(model_folder, ["videos", film])
    assert (summary.rows, summary.new_rows) == (6, 2)
    after = {Path(row["media"]).name: row["caption"] for row in rows_of("a.jsonl")}
    assert list(after) == ["2.mp4", "0.mp4", "1.mp4", "3.mp4", "4.mp4", "film.mp4"]
    assert after["1.mp4"] == before[4]["caption"] != before[1]["caption"]
    (part,) = Path(".a.jsonl.reelcap").glob("part-*")
    part.write_bytes(part.read_bytes()[:-9])
    assert caption(model_folder, ["videos", film]).new_rows == 1


def test_another_folder_with_the_same_names_keeps_both_sets_of_rows(model_folder, videos, tmp_path, monkeypatch):
    caption(model_folder, videos)
    shutil.copytree("videos", "moved/videos")
    shutil.copytree("videos", "other/videos", copy_function=shutil.copyfile)
    (tmp_path / "wrong").mkdir()
    for folder, rows in {"wrong": 5, "moved": 5, "other": 10}.items():
        monkeypatch.chdir(tmp_path / folder)
        assert caption(model_folder, videos, tmp_path / "a.jsonl").rows == len(rows_of(tmp_path / "a.jsonl")) == rows


def test_a_picture_that_the_processor_refuses_is_one_failure(chat_model, videos, monkeypatch):
    monkeypatch.setattr("reelcap.models.published.MAX_TOKENS", 2)
    Image.new("RGB", (600, 1)).save("videos/2 thin.png")
    summary = caption(chat_model("qwen2_5_vl"), frames=1)
    assert (summary.rows, summary.failed) == (5, 1) and "aspect ratio" in summary.first_failure.error


def test_another_model_or_prompt_is_refused_until_the_output_is_deleted(model_folder, chat_model, videos, monkeypatch):
    monkeypatch.setattr("reelcap.models.published.MAX_TOKENS", 3)
    caption(chat_model(), videos[0], frames=1)
    assert rows_of("a.jsonl")[0]["prompt"] == "Describe this in one short sentence."
    with pytest.raises(ReelcapError, match="another --prompt"):
        caption(chat_model(), videos[0], frames=1, prompt="Who?")
    with pytest.raises(ReelcapError, match="another model"):
        caption(model_folder)
    Path("a.jsonl").unlink()
    assert caption(model_folder).new_rows == len(rows_of("a.jsonl")) == 5


def test_corrections_are_never_overwritten(model_folder, videos, monkeypatch):
    caption(model_folder, videos[:2], "a.csv")
    finish = journal.Journal.finish
    with monkeypatch.context() as patch:  # it is saved while the command runs
        patch.setattr(journal.Journal, "finish", lambda *given: Path("a.csv").write_text("mine") and finish(*given))
        for _ in range(2):
            with pytest.raises(ReelcapError, match=r"a\.csv has been edited, and would be lost: move it away"):
                caption(model_folder, out="a.csv")
    assert Path("a.csv").rename("mine.csv").read_text() == "mine"
    summary = caption(model_folder, out="a.csv")
    assert (summary.rows, summary.new_rows) == (5, 0)


def test_a_still_image_gets_no_subtitles_and_no_file(model_folder, tmp_path):
    image = TESTS / "released/format-1/inputs/synthetic-00.png"
    assert caption(model_folder, image, tmp_path / "a.srt").first_failure.error == "a still image has no subtitles"
    assert [file.name for file in tmp_path.iterdir()] == ["a.srt.failures.jsonl"]


def test_a_row_describes_its_part_which_is_saved_beside_its_caption(model_folder, videos, film):
    shutil.move(film, "videos/film.mp4")
    first, again = (caption(model_folder, shots=True, min_shot=0.5, max_shot=1.5, clips="videos/clips") for _ in "12")
    assert first.rows >= 12 and again.new_rows == 0  # the clips are not taken for new media
    rows = rows_of("a.jsonl")
    assert {row["media"] for row in rows} == {*map(str, videos), "videos/film.mp4"}
    shots = [row for row in rows if row["media"] == "videos/film.mp4"]
    assert [row["shot"] for row in shots] == list(range(len(shots))) and shots[-1]["end"] == 9.25
    for row in rows:
        assert (row["width"], row["height"], row["fps"], row["model"]) == (96, 96, 8, str(model_folder))
        assert row["duration"] == pytest.approx(row["end"] - row["start"])
        assert media_seconds(Path(row["saved_as"])) == pytest.approx(row["duration"], abs=1 / 8)
        assert Path(row["saved_as"]).with_suffix(".txt").read_text() == f"{row['caption']}\n"
    assert len(list(Path("videos/clips").iterdir())) == 2 * len(rows)
    (corrected := Path(rows[0]["saved_as"]).with_suffix(".txt")).write_text("mine")
    caption(model_folder, videos[0], "b.jsonl", shots=True, min_shot=0.5, max_shot=1.5, clips="videos/clips")
    assert rows_of("b.jsonl")[0] == rows[0] and corrected.read_text() == "mine"


@pytest.mark.parametrize("samples", [0, 4])
def test_confidence_is_the_geometric_mean_of_the_probabilities(model_folder, videos, samples):
    model, compared = reelcap.CaptionModel(model_folder, samples=samples), 0
    listed = reelcap.CaptionModel(model_folder).candidates(videos, 30)
    for row, candidates in zip(model.describe(videos), listed, strict=True):
        for tokens in (one.tokens for one in candidates if one.caption == row.caption):
            compared += abs(row.confidence - math.prod(p for _, p in tokens) ** (1 / len(tokens))) < 1e-3
        assert row.truncated is False
    assert compared == 5


def test_a_random_models_endless_caption_is_flagged(chat_model, videos, monkeypatch):
    monkeypatch.setattr("reelcap.models.published.MAX_TOKENS", 3)
    (row,) = reelcap.CaptionModel(chat_model(), frames=1).describe(videos[0])
    assert row.truncated is True


def test_loops():
    looping = ["a man and a man and a dog", "it is is is is", "the end the end the end"]
    sound = ["", "a very very big dog", "a man and a woman and a dog", "一 步 一 步"]
    assert [loops(text.split()) for text in (*looping, *sound)] == [True] * 3 + [False] * 4


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl", "parquet"])
@pytest.mark.parametrize("window", [None, 0.7])
def test_a_build_and_a_report_read_every_format(model_folder, videos, kind, window):
    caption(model_folder, out=f"a.{kind}", window=window, clips="clips")
    rows = list(reelcap.CaptionModel(model_folder).describe("videos", window=window))
    summary = reelcap.build_shards(f"a.{kind}", out="shards", encoder="tiny", frames=1, quiet=True)
    stored = [clip for split in summary.clips for clip in ShardFolder(Path("shards")).clips(split)]
    assert sorted((clip.media, clip.end, clip.captions["en"]) for clip in stored) == [
        (row.media, row.end, [row.caption]) for row in rows
    ]
    assert reelcap.report_captions(f"a.{kind}", out="a.html")["Rows"] == len(rows)
    assert Path("a.html").read_text().count("<img ") == 2 * len(rows)


def test_the_manuals_loop_from_drafts_to_trained_models(
    cli, chat_model, siglip, clips, process_group, tmp_path, monkeypatch
):
    """With tiny stand-ins for the hub's models, and a few steps in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reelcap.models.published.MAX_TOKENS", 12)
    shutil.copytree(clips, "videos")
    page = (TESTS.parent / "docs/archives.md").read_text().partition("## Train on the captions")[2]
    page = re.sub(r"\S*SmolVLM\S*|Qwen/\S+", str(chat_model()), page)
    lines = [line for block in re.findall(r"```sh\n(.*?)```", page, re.S) for line in block.splitlines()]
    for _, *words in (shlex.split(line, comments=True) for line in lines):
        if words[0] == "train":
            data, out = (Path(words[words.index(option) + 1]) for option in ("--data", "--out"))
            train_here(data, out, {"xe.steps": 2, "scst.steps": 0, "decode.samples": 0}, recipe=words[1])
            assert len(reelcap.caption(out / "model", clips / "synthetic-test-0000.mp4")) == 1
            continue
        assert cli(*words)[0] == 0, words
        if words[-1] == "drafts.csv":  # as a spreadsheet in German would save it
            header, *rows = csv.reader(Path("drafts.csv").read_text("utf-8-sig").splitlines())
            rows = [
                [row[0], "'=1; corrected", *(cell.replace(".", ",") for cell in row[2:10]), *row[10:]] for row in rows
            ]
            with Path("corrected.csv").open("w", newline="") as file:
                csv.writer(file, delimiter=";").writerows([header, *rows])
    assert {clip.captions["en"][0] for clip in ShardFolder(Path("shards")).clips("train")} == {"=1; corrected"}
    assert Path("run/model").is_dir() and Path("student/model").is_dir()


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="this needs chromium and chromium-driver")
def test_a_browser_shows_the_least_confident_rows_and_the_failures(videos, tmp_path):
    hostile = '</p><script>alert("x")</script><img src=x>{{ 7 * 7 }}'
    rows = [
        {"media": str(videos[n % 5]), "caption": f"{hostile} {n}", "confidence": (n * 7 % 100) / 100}
        for n in range(100)
    ]
    rows[3] |= {"loops": True, "media": "gone.mp4"}
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("a.jsonl.failures.jsonl").write_text(json.dumps({"media": hostile, "error": "empty file"}))
    reelcap.report_captions("a.jsonl", out="a.html", clips=6)
    screenshots = os.environ.get("REELCAP_SCREENSHOTS", tmp_path)
    seen = json.loads(
        run_isolated('exec "$@"', sys.executable, TESTS / "browser.py", "captions", "a.html", screenshots).stdout
    )
    assert seen["least"] == [row["caption"] for row in sorted(rows, key=lambda row: row["confidence"])[:24]]
    assert seen["counts"] == ["100", "1", "0", "1"] and seen["failures"] == [hostile, "empty file"]
    assert seen["flagged"] == [rows[3]["caption"]] and set(seen["missing"]) == {"file not found"}
    assert seen["picture_widths"] == [3 * 96] * (24 + 1 + 6 - len(seen["missing"]))
    assert seen["scripts"] == seen["fetched"] == []
