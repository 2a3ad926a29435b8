import json
import os
import shutil
import subprocess
import sys

import av
import pytest

import reelcap
from reelcap.datasets.annotations import read_references

pytestmark = pytest.mark.slow


def test_a_folder_is_captioned_past_its_bad_files(cli, model_folder, clips, tmp_path):
    (tmp_path / "sub").mkdir()
    good = [
        shutil.copy(clips / f"synthetic-train-000{n}.mp4", tmp_path / name)
        for n, name in enumerate(["-a.MP4", "sub/猫.mp4"])
    ]
    for name, content in {"b.mp4": b"", "c.jpg": b"junk", "notes.txt": b"", "._a.mp4": b""}.items():
        (tmp_path / name).write_bytes(content)
    status, printed = cli("caption", model_folder, tmp_path, tmp_path / "gone.mp4", "--json")
    captions = reelcap.caption(model_folder, good)
    assert [(row["media"], row["caption"]) for row in json.loads(printed.out)] == list(
        zip(map(str, good), captions, strict=True)
    )
    assert status == f"error: 3 of 5 could not be captioned; {tmp_path}/b.mp4: empty file"
    assert "c.jpg: cannot decode" in printed.err and "gone.mp4: file not found" in printed.err


def test_windows_are_captioned_as_the_same_parts_in_shards_are(cli, film, model_folder, timm_encoder, tmp_path):
    assert cli("caption", model_folder, film, "--window", 1.5, "--out", tmp_path / "film.csv")[0] == 0
    parts = read_references([tmp_path / "film.csv"])
    assert [(part.start or 0, part.end) for part in parts] == [(1.5 * n, 1.5 * n + 1.5) for n in range(5)] + [
        (7.5, 9.25)
    ]
    summary = reelcap.build_shards(tmp_path / "film.csv", out=tmp_path / "shards", encoder=timm_encoder, frames=3)
    stored = {}
    for split in summary.clips:
        stored |= reelcap.evaluate(model_folder, data=tmp_path / "shards", split=split, meteor=False).captions
    assert stored == {part.id: part.captions["en"][0] for part in parts} and len(set(stored.values())) > 1


@pytest.mark.parametrize("name", ["film.srt", "film.VTT"])
def test_subtitles_cover_the_video(cli, film, model_folder, tmp_path, name):
    assert cli("caption", model_folder, film, "--out", tmp_path / name)[0] == 0
    windows = list(reelcap.CaptionModel(model_folder).describe(film, window=5))
    with av.open(tmp_path / name) as container:
        packets = [packet for packet in container.demux() if packet.size]
        cues = [(one.pts / 1000, (one.pts + one.duration) / 1000, bytes(one).decode()) for one in packets]
    assert (cues[0][0], cues[-1][1]) == (0, 9.25)
    assert [text for *_, text in cues] == list(dict.fromkeys(window.caption for window in windows))


def test_a_copied_model_captions_an_odd_name_offline_without_the_cluster_libraries(model_folder, clips, tmp_path):
    copy = shutil.copytree(model_folder, tmp_path / "model")
    assert {path.suffix for path in copy.iterdir()} == {".safetensors", ".json", ".model"}
    clip = shutil.copy(clips / "synthetic-test-0000.mp4", tmp_path / "caf\udce9.mp4")  # not UTF-8
    program = """import atexit, sys, reelcap.cli
atexit.register(lambda: print(sorted(sys.modules.keys() & {"ray", "deepspeed", "mlflow", "transformers"})))
reelcap.cli.main()"""
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "PYTHONIOENCODING": "utf-8"}
    printed = subprocess.check_output([sys.executable, "-c", program, "caption", copy, clip], env=env)
    assert printed.splitlines() == [os.fsencode(f"{clip}\t{reelcap.caption(model_folder, clip)[0]}"), b"[]"]
