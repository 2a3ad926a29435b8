"""Time `reelcap train` beside the bare step, with one worker and with two, and show where its steps go.

    python benchmarks/stack.py SHARDS [RECIPE...]

One worker is timed twice: with the machine to itself, and with the whole job pinned to one core. Two workers are pinned
to two. Two bare processes that share nothing show how much a second core can give on this machine.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import header, ratios, row, spread
from trial import PARTS, trial

STAGES = {"xe": "cross-entropy", "scst": "self-critical"}
JOBS = {"one": "one worker", "pinned": "one worker on one core", "two": "two workers"}


def bare_seconds(run, stages, processes=1):
    """Each process is as new as a worker, and takes the run's own steps. Of several, the slowest counts."""
    command = [sys.executable, Path(__file__).with_name("bare_step.py"), run.data, run.out, *stages]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
    results = [json.loads(process.communicate()[0]) for process in running]
    return {stage: max(result[stage] for result in results) for stage in stages}


def show_parts(trials_by_title):
    header("Step", "ms", *(f"{part.replace('_', ' ').capitalize()}, %" for part in PARTS))
    for (title, stage), trials in trials_by_title.items():
        whole = [each.seconds(stage) for each in trials]
        shares = (ratios((each.seconds(stage, part) for each in trials), whole) for part in PARTS)
        row(title, spread(whole, 1000), *(spread(share, 100) if any(share) else "" for share in shares))


def measure(data, recipe, scratch, xe, scst, repeats):
    # The first run finds no compiled kernels, as after an install.
    env = os.environ | {"NUMBA_CACHE_DIR": str(scratch / "compiled")}
    cold = trial(recipe, data, scratch / "cold", 1, 1, env=env)
    found = defaultdict(list)
    for repeat in range(repeats):
        found["one"].append(one := trial(recipe, data, scratch / f"one{repeat}", xe, scst, env=env))
        found["bare"].append(bare_seconds(one.run, STAGES))
        found["pinned"].append(trial(recipe, data, scratch / f"pinned{repeat}", xe, scst, env=env, pinned=True))
        found["two"].append(trial(recipe, data, scratch / f"two{repeat}", xe, scst, workers=2, env=env, pinned=True))
        found["pair"].append(bare_seconds(one.run, ["xe"], processes=2))

    header(recipe, "Measured")
    for stage, title in STAGES.items():
        bare = [each[stage] for each in found["bare"]]
        row(f"Bare {title} step, ms", spread(bare, 1000))
        for name in ("one", "pinned"):
            whole = [each.seconds(stage) for each in found[name]]
            row(f"Times that, {JOBS[name]}", spread(ratios(whole, bare)))
    for name in ("pinned", "one"):
        one, two = ([each.seconds("xe") for each in found[job]] for job in (name, "two"))
        row(f"Clips a second of two workers, times those of {JOBS[name]}", spread(ratios(one, two), 2))
    alone, pair = ([each["xe"] for each in found[name]] for name in ("bare", "pair"))
    row("The same for two bare processes", spread(ratios(alone, pair), 2))
    for name, title in JOBS.items():
        row(f"Seconds to the first step, {title}", spread(each.first_step for each in found[name]))
    row("The same for one worker, when kernels must be compiled", f"{cold.first_step:.1f}")
    show_parts({(f"{recipe}, {STAGES[stage]}, {JOBS[n]}", stage): found[n] for stage in STAGES for n in JOBS})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", type=Path)
    parser.add_argument("recipes", nargs="*", default=["dcrl-small", "xlsnet-small"])
    parser.add_argument("--xe", type=int, default=80, help="steps")
    parser.add_argument("--scst", type=int, default=30, help="steps")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.recipes:
        with TemporaryDirectory(prefix="reelcap-stack-") as folder:
            measure(arguments.shards, name, Path(folder), arguments.xe, arguments.scst, arguments.repeats)
