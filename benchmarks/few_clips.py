"""Write annotations for a small set of one's own: some training clips of a data set, with one caption each.

    python benchmarks/few_clips.py OUT.jsonl ANNOTATIONS... [--clips 50]

Four fifths train and the rest validate. Scores come from the data set's own test split.
"""

import argparse
import json
import random
from pathlib import Path

from reelcap.datasets.annotations import read_references

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("annotations", type=Path, nargs="+")
parser.add_argument("--clips", type=int, default=50)
options = parser.parse_args()

rng = random.Random(0)
chosen = rng.sample([clip for clip in read_references(options.annotations) if clip.split == "train"], options.clips)
with options.out.open("w") as file:
    for number, clip in enumerate(chosen):
        split = "train" if number < 0.8 * options.clips else "val"
        print(json.dumps({"media": clip.media, "split": split, "caption": rng.choice(clip.captions["en"])}), file=file)
