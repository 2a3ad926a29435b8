"""Write the rows of Multi30k whose image is in Flickr8k, as JSON Lines for `reelcap shards build`.

    python benchmarks/multi30k_rows.py DATA OUT.jsonl

DATA holds multi30k/ and flickr8k/images/. Few test rows have their image there, so a seeded 1,000 training rows
join them.
"""

import argparse
import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import SPLITS, Clip

HELD_OUT_ROWS = 1000
SEED = 0


def rows_with_images(data: Path) -> list[Clip]:
    """Multi30k's `ID.jpg` is Flickr8k's `ID_SECRET.jpg`."""
    images = {f"{path.name.partition('_')[0]}.jpg": path.name for path in sorted(data.glob("flickr8k/images/*.jpg"))}
    files = [path for pattern in ("*.txt", "*.en*", "*.de*") for path in sorted(data.glob(f"multi30k/{pattern}"))]
    return [replace(clip, media=images[clip.id]) for clip in read_references(files) if clip.id in images]


def hold_out(clips: list[Clip]) -> list[Clip]:
    training = sorted(clip.id for clip in clips if clip.split == "train")
    if len(training) <= HELD_OUT_ROWS:
        raise ReelcapError(f"only {len(training)} training rows in multi30k/ have their image in flickr8k/images/")
    moved = set(random.Random(SEED).sample(training, HELD_OUT_ROWS))
    return [replace(clip, split="test") if clip.id in moved else clip for clip in clips]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    try:
        clips = hold_out(rows_with_images(arguments.data))
    except ReelcapError as error:
        raise SystemExit(f"{arguments.data}: {error}") from None
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps(clip.record(), ensure_ascii=False) + "\n" for clip in clips]
    arguments.out.write_text("".join(lines), encoding="utf-8")
    counts = Counter(clip.split for clip in clips)
    print(", ".join(f"{counts[split]} {split}" for split in SPLITS), f"({HELD_OUT_ROWS} of them from train)")


if __name__ == "__main__":
    main()
