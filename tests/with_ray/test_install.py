"""The wheel, and the README's commands on a folder of one's own."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from reelcap.datasets.shards.reader import ShardFolder

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_whole_package_and_nothing_beside_it(tmp_path):
    source = shutil.copytree(
        ROOT / "reelcap", tmp_path / "source/reelcap", ignore=shutil.ignore_patterns("__pycache__")
    )
    expected = {path.relative_to(source.parent).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source.parent)
    program = "import sys; from setuptools import build_meta; build_meta.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=source.parent, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_readme_takes_a_folder_to_captions(cli, clips, frame_shards, siglip, tmp_path, monkeypatch):
    """With a tiny stand-in for the encoder, and a few steps."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(clips, "clips")
    shutil.copy(clips / "synthetic-test-0000.mp4", "holiday.mp4")
    rows = [
        f'{clip.media},"{text}"\n' for clip in ShardFolder(frame_shards).clips("train") for text in clip.captions["en"]
    ]
    Path("captions.csv").write_text("media,caption\n" + "".join(rows))
    block = re.search(r"## Your own clips.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    short = {"train": ["xe.steps=60", "scst.steps=2", "cluster.workers=1"]}
    for line in block.splitlines():
        program, *words = shlex.split(line, comments=True)
        status, printed = cli(*words, *(extra for word in words for extra in short.get(word, ())))
        assert (program, status) == ("reelcap", 0), line
    assert re.fullmatch(r"holiday\.mp4\t.*(circle|square|triangle|shape).*\n", printed.out)
