"""Show what ten times the clips cost: in building shards, and in a worker's step and memory.

    python benchmarks/more_clips.py FOLDER_OF_CLIPS

Building stores frames, so that no encoder hides the rest. Training reads synthetic features.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from building import build
from synthetic_shards import write_synthetic_shards
from timing import header, in_turns, ratios, row, spread
from trial import trial

BUILT, TRAINED, WORDS = 100, 1000, 2500


def compare(title, few, many, scale=1):
    row(title, spread(few, scale), spread(many, scale), spread(ratios(many, few)))


def measure(media, scratch, repeats):
    header("Work", "Some clips", "Ten times as many", "Ratio")
    build(media, 1, encoder="tiny")
    builds = {count: partial(build, media, count, encoder="tiny") for count in (1, BUILT, 10 * BUILT)}
    fixed, *times = in_turns(builds, repeats).values()
    compare(f"Building {BUILT:,} clips, s", *times)
    compare("The same, less the time for one clip", *(np.subtract(each, fixed) for each in times))

    trials = {}
    for count in (TRAINED, 10 * TRAINED):
        trials[write_synthetic_shards(scratch / str(count), count, 8, {"appearance": 2048}, WORDS)] = []
    for repeat in range(repeats):
        for data, own in trials.items():
            own.append(trial("dcrl-small", data, scratch / f"{data.name}-{repeat}", 80, overrides=["data.min_count=1"]))
    steps = ([each.seconds("xe") for each in own] for own in trials.values())
    compare(f"A step on {TRAINED:,} clips, ms", *steps, scale=1000)
    compare("The worker's memory, MB", *([each.worker_megabytes for each in own] for own in trials.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("media", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory(prefix="reelcap-") as folder:
        measure(arguments.media, Path(folder), arguments.repeats)
