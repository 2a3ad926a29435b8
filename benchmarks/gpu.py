"""Run the CUDA tests, then the benchmarks at the papers' sizes on synthetic shards. Nothing is downloaded.

    make gpu

The steps are timed twice: as they are by default, and with REELCAP_CUDA_TUNING=1. The second time leaves out fp32,
because each precision is compiled apart.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from reelcap.models.cuda_tuning import SWITCH
from stack import STAGES, show_parts
from synthetic_shards import write_synthetic_shards
from trial import trial

ROOT = Path(__file__).parents[1]
TESTS = ("tests/cluster/test_gpu.py", "tests/models/test_cuda.py")
# The papers' frames and features, and about MSR-VTT's vocabulary.
SHAPES = {"dcrl": (25, {"appearance": 2048 + 512}), "xlsnet": (35, {"appearance": 2048, "classes": 1000})}
CLIPS, WORDS = 1024, 12_000


def python(*arguments, tuned=False):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=os.environ | {SWITCH: str(int(tuned))}).returncode


def measure(scratch, rehearsal):
    failures, trials = python("-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "6", *TESTS), {}
    for name, (frames, streams) in SHAPES.items():
        data = write_synthetic_shards(scratch / f"{name}-shards", CLIPS, frames, streams, 100 if rehearsal else WORDS)
        recipe, steps = (f"{name}-tiny", 2) if rehearsal else (name, 40)
        overrides = ["xe.lr=1e-3", "decode.length_penalty=1"]  # or a barely trained model writes next to nothing
        trials[name] = trial(recipe, data, scratch / name, steps, steps // 2, overrides=overrides)
    show_parts({(f"{name}, {STAGES[stage]}", stage): [each] for name, each in trials.items() for stage in STAGES})
    for tuned in (False, True):
        print(f"\n{SWITCH}={tuned:d}", flush=True)
        options = ["--steps=3", "--repeats=2", *["--narrowest"] * tuned]
        for run in (each.run for each in trials.values()):
            failures |= python("benchmarks/steps.py", run.data, run.out, *options, tuned=tuned)
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearsal", action="store_true", help="use tiny models, and a CPU if there is no GPU")
    arguments = parser.parse_args()
    if torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    elif not arguments.rehearsal:
        parser.error("PyTorch sees no CUDA device; --rehearsal tries the same steps without one")
    with TemporaryDirectory(prefix="reelcap-") as folder:
        sys.exit(measure(Path(folder), arguments.rehearsal))
