"""How memory and start-up time grow with the data set. The data are synthetic, and stay in FOLDER for another time.

    python benchmarks/data_size.py train FOLDER [--clips 8000 80000] [KEY=VALUE ...]
    python benchmarks/data_size.py build FOLDER [--rows 50000 500000] [--captions 20] [--images] [--rebuild]

`train` runs both stages of a narrow DC-RL on clips with 20 captions, and a twentieth as many validation clips. `build`
reads a CSV file with a caption in each row, and features from one HDF5 file, or a small picture for each clip. Memory
is each process's peak resident size.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
from PIL import Image

from timing import header, row

WORDS, WIDTH = 8000, 16
SETTINGS = {
    "model": f"{{width: {WIDTH}, encoder_width: {WIDTH}, attention_width: {WIDTH}}}",
    "xe.steps": 2,
    "scst.steps": 30,
    "scst.batch_clips": 32,
    "data.max_tokens": 32,
    "decode.beam": 1,
    "precision": "fp32",
    "cluster.workers": 1,
    "cluster.threads": 1,
}


def reelcap(*arguments: object, log: Path) -> subprocess.Popen:
    with log.open("w") as file:
        return subprocess.Popen([sys.executable, "-m", "reelcap", *map(str, arguments)], stdout=file, stderr=file)


def role(process: psutil.Process) -> str:
    first, *_ = process.cmdline() or [""]
    if first.startswith("ray::"):
        return first.removeprefix("ray::").partition(".")[0]
    return "Ray's own"


def watch_training(shards: Path, out: Path, overrides: list[str]) -> dict[str, float]:
    """Return the largest peak of each kind of process in GB, and the seconds until the first step."""
    from reelcap.training.run.record import RunRecord
    from reelcap.training.tracking.mlflow_store import connect, tracking_uri

    shutil.rmtree(out, ignore_errors=True)
    settings, log = (f"{key}={value}" for key, value in SETTINGS.items()), out.with_suffix(".log")
    started = time.time()
    job = reelcap("train", "dcrl-small", "--data", shards, "--out", out, *settings, *overrides, log=log)
    driver, roles, peaks, used, history = psutil.Process(job.pid), {job.pid: "Driver"}, {}, {}, []
    while job.poll() is None:
        for process in (driver, *driver.children(recursive=True)):
            with suppress(psutil.Error, OSError, IndexError):  # it has ended
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[process.pid] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9
                used[process.pid] = sum(process.cpu_times()[:2])
                if roles.get(process.pid) in (None, "Ray's own", "IDLE"):  # it may become an actor
                    roles[process.pid] = role(process)
        history.append((time.time(), sum(used.values())))
        time.sleep(0.5)
    if job.returncode:
        sys.exit(log.read_text())
    record = RunRecord.load(out)
    losses = connect(tracking_uri(record.recipe, out)).get_metric_history(record.mlflow_run, "loss/total")
    first = min(loss.timestamp for loss in losses) / 1000
    found = {
        f"{name}, GB": max(peaks[pid] for pid in roles if roles[pid] == name) for name in sorted({*roles.values()})
    }
    return found | {
        "First step, s": first - started,
        "The same in CPU time": np.interp(first, *zip(*history, strict=True)),
    }


def train(options: argparse.Namespace) -> None:
    from synthetic_shards import write_synthetic_shards

    results = []
    for clips in options.clips:
        if not ((shards := options.folder / f"shards-{clips}") / "manifest.json").exists():
            shutil.rmtree(shards, ignore_errors=True)
            write_synthetic_shards(shards, clips, 2, {"appearance": WIDTH}, WORDS, validation_clips=clips // 20)
        results.append(watch_training(shards, options.folder / f"run-{clips}", options.overrides))
    header("Clips", *(f"{clips:,}" for clips in options.clips))
    for name in results[0]:
        row(name, *(f"{result.get(name, np.nan):.3f}" for result in results))


def write_inputs(folder: Path, rows: int, captions: int, images: bool) -> None:
    """The rows are shuffled, so those of one clip lie far apart."""
    rng, clips = np.random.default_rng(0), rows // captions
    folder.mkdir(parents=True, exist_ok=True)
    words = ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (WORDS, 5))]
    odds = np.cumsum(1 / np.arange(1, WORDS + 1))
    with h5py.File(folder / "features.h5", "w") as features:
        for clip in range(clips):
            if images:
                Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(folder / f"clip{clip}.png")
            else:
                features[f"clip{clip}"] = rng.random((2, WIDTH), np.float32)
    with (folder / "captions.csv").open("w") as file:
        file.write("media,caption\n")
        for clip in rng.permutation(rows) % clips:
            drawn = odds.searchsorted(odds[-1] * rng.random(4 + rng.poisson(5)))
            file.write(f"clip{clip}.png,{' '.join(words[at] for at in drawn)}\n")


def build(options: argparse.Namespace) -> None:
    header("Rows", "Clips", "Build", "GB", "CPU seconds")
    for rows in options.rows:
        inputs = options.folder / f"{'images' if options.images else 'features'}-{rows}-{options.captions}"
        out, log = inputs.with_name(f"{inputs.name}-shards"), inputs.with_suffix(".log")
        if not (inputs / "captions.csv").exists():
            write_inputs(inputs, rows, options.captions, options.images)
        shutil.rmtree(out, ignore_errors=True)
        source = ("--encoder", "tiny", "--frames", 1) if options.images else ("--features", inputs / "features.h5")
        for name in ("First", "Again")[: 1 + options.rebuild]:
            job = reelcap("shards", "build", inputs / "captions.csv", *source, "--out", out, log=log)
            _, status, used = os.wait4(job.pid, 0)
            if status:
                sys.exit(log.read_text())
            gigabytes, seconds = used.ru_maxrss * 1024 / 1e9, used.ru_utime + used.ru_stime
            row(f"{rows:,}", f"{rows // options.captions:,}", name, f"{gigabytes:.3f}", f"{seconds:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("train", "build"))
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--clips", type=int, nargs="+", default=[8000, 80_000])
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--captions", type=int, default=20, help="for each clip")
    parser.add_argument("--images", action="store_true")
    parser.add_argument("--rebuild", action="store_true")
    options = parser.parse_intermixed_args()
    {"train": train, "build": build}[options.command](options)


if __name__ == "__main__":
    main()
