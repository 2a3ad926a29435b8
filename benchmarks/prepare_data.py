"""Write the small data sets behind the manual's results, for `reelcap shards build`."""

import json
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import typer

from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import SPLITS
from synthetic_events import write_event_set

SEED = 0
TRAINING_SHARE = 0.8
HELD_OUT_ROWS = 1000

app = typer.Typer(help=__doc__, add_completion=False)


@app.command()
def few_clips(out: Path, annotations: list[Path], clips: int = 50) -> None:
    """Draw some training clips of a data set, with one caption each. Four fifths train and the rest validate."""
    rng, rows = random.Random(SEED), []
    training = [clip for clip in read_references(annotations) if clip.split == "train"]
    for number, clip in enumerate(rng.sample(training, clips)):
        split = "train" if number < TRAINING_SHARE * clips else "val"
        rows.append({"media": clip.media, "split": split, "caption": rng.choice(clip.captions["en"])})
    write_rows(out, rows)


@app.command()
def multi30k(data: Path, out: Path) -> None:
    """Keep the rows of DATA/multi30k whose image is in DATA/flickr8k/images.

    Few test rows have their image there, so a seeded 1,000 training rows join them.
    """
    # Multi30k's ID.jpg is Flickr8k's ID_SECRET.jpg.
    images = {f"{path.name.partition('_')[0]}.jpg": path.name for path in sorted(data.glob("flickr8k/images/*.jpg"))}
    files = [path for pattern in ("*.txt", "*.en*", "*.de*") for path in sorted(data.glob(f"multi30k/{pattern}"))]
    clips = [replace(clip, media=images[clip.id]) for clip in read_references(files) if clip.id in images]
    training = sorted(clip.id for clip in clips if clip.split == "train")
    if len(training) <= HELD_OUT_ROWS:
        raise SystemExit(f"{data}: only {len(training)} training rows in multi30k/ have an image in flickr8k/images/")
    moved = set(random.Random(SEED).sample(training, HELD_OUT_ROWS))
    clips = [replace(clip, split="test") if clip.id in moved else clip for clip in clips]
    write_rows(out, (clip.record() for clip in clips))
    counts = Counter(clip.split for clip in clips)
    print(", ".join(f"{counts[split]} {split}" for split in SPLITS), f"({HELD_OUT_ROWS} of them from train)")


@app.command()
def events(folder: Path) -> None:
    """Render the synthetic clips whose translation needs the order of events."""
    write_event_set(folder, {"train": 864, "val": 108, "test": 216})


def write_rows(out: Path, rows: Iterable[object]) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    app()
