"""The README's commands on a folder of one's own."""

import re
import shlex
import shutil
from pathlib import Path

from reelcap.datasets.shards.reader import ShardFolder

ROOT = Path(__file__).parents[2]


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
    short = "xe.steps=60 xe.batch_clips=8 scst.steps=2 scst.batch_clips=4 cluster.workers=1 cluster.threads=1"
    for line in block.splitlines():
        program, *words = shlex.split(line, comments=True)
        status, printed = cli(*words, *(short.split() if words[0] == "train" else []))
        assert (program, status) == ("reelcap", 0), line
    assert re.fullmatch(r"holiday\.mp4\t.*(circle|square|triangle|shape).*\n", printed.out)
