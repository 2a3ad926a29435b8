"""Time `reelcap train dcrl-tiny` on two workers from the command to its first step, in each of several checkouts.

python benchmarks/first_step.py OLD_CHECKOUT .
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from timing import header, ratios, row, spread

BUILD = """
import reelcap
from pathlib import Path
from importlib import import_module
try:
    shapes = import_module("reelcap.datasets.synthetic.shapes")
except ImportError:
    shapes = import_module("reelcap.datasets.synthetic")
shapes.write_synthetic_set(Path("clips"), {"train": 40, "val": 5, "test": 5})
reelcap.build_shards("clips/captions.jsonl", out="shards", encoder="tiny", frames=2, quiet=True)
"""


def cpu_seconds(root):
    """What a process and those below it have used so far, by their titles."""
    used = Counter()
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            used["driver" if process == root else process.name().partition(".")[0]] += sum(process.cpu_times()[:4])
    return used


def first_step(checkout, folder):
    """Return the seconds until the first step is in the journal, and the CPU-seconds until then."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch, tempfile.TemporaryFile("w+") as log:
        out = Path(scratch, "run")  # with a new MLflow store beside it
        command = [sys.executable, "-m", "reelcap", "train", "dcrl-tiny", "--data", "shards", "--out", out]
        environment, started = os.environ | {"PYTHONPATH": str(checkout)}, time.monotonic()
        with psutil.Popen([*command, "checkpoint.every=1"], cwd=folder, env=environment, stderr=log) as process:
            while not (out / "journal/step-000000001.json").exists():
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.05)
            measured = time.monotonic() - started, cpu_seconds(process)
            process.send_signal(signal.SIGTERM)
    return measured


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", nargs="+", type=Path, help="the oldest first: it builds the shards")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    checkouts = [checkout.resolve() for checkout in arguments.checkouts]
    seconds, used = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkouts[0])}
        subprocess.run([sys.executable, "-c", BUILD], cwd=folder, env=environment, check=True)
        for checkout in checkouts * arguments.repeats:
            wall, by_process = first_step(checkout, folder)
            seconds[checkout].append(wall)
            used[checkout].append(by_process.total())
            print(checkout, *(f"{name} {each:.1f}" for name, each in by_process.most_common()), file=sys.stderr)
    header("Checkout", "Seconds", "CPU-seconds", "Times as fast")
    for checkout in checkouts:
        gain = ratios(seconds[checkouts[0]], seconds[checkout])
        row(checkout.name, spread(seconds[checkout]), spread(used[checkout]), spread(gain))


if __name__ == "__main__":
    main()
