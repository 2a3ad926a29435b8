"""Run the CUDA tests, then the benchmarks at full size on synthetic data. Nothing is downloaded.

    make gpu

`tests` compares a GPU with a CPU. `papers` times DC-RL and XLSNet in `reelcap train`, and beside their plain versions.
`best` times that recipe, with random weights.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import reelcap
from stack import STAGES, show_parts
from synthetic_shards import write_synthetic_shards
from trial import trial
from untrained_best import FRAMES, save_encoder, save_language_model, write_videos

ROOT = Path(__file__).parents[1]
TESTS = ("tests/with_ray/test_gpu.py", "tests/models/test_cuda.py", "tests/training/test_cuda_training.py")
# The papers' frames and features, and about MSR-VTT's vocabulary.
SHAPES = {"dcrl": (25, {"appearance": 2048 + 512}), "xlsnet": (35, {"appearance": 2048, "classes": 1000})}
CLIPS, WORDS = 1024, 12_000


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT).returncode


def show(trials):
    show_parts({(f"{name}, {STAGES[stage]}", stage): [each] for name, each in trials.items() for stage in STAGES})


def tests(scratch, rehearsal):
    return python("-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "12", *TESTS)


def papers(scratch, rehearsal):
    trials = {}
    for name, (frames, streams) in SHAPES.items():
        data = write_synthetic_shards(scratch / f"{name}-shards", CLIPS, frames, streams, 100 if rehearsal else WORDS)
        recipe, steps = (f"{name}-tiny", 2) if rehearsal else (name, 40)
        # Or a barely trained model writes next to nothing.
        overrides = ["xe.lr=1e-3", "decode.length_penalty=1", "mlflow.log_model=false"]
        trials[name] = trial(recipe, data, scratch / name, steps, steps // 2, overrides=overrides)
    show(trials)
    return max(
        python("benchmarks/steps.py", one.run.data, one.run.out, "--steps=3", "--repeats=2") for one in trials.values()
    )


def best(scratch, rehearsal):
    clips, steps = (2, 1) if rehearsal else (64, 15)
    encoder, language = save_encoder(scratch / "siglip", rehearsal), save_language_model(scratch / "t5", rehearsal)
    annotations, data = write_videos(scratch / "videos", 4 * clips, WORDS), scratch / "frames"
    reelcap.build_shards(annotations, out=data, encoder=str(encoder), frames=FRAMES, grid=2, store="frames", quiet=True)
    overrides = [f"model.language={language}", "xe.captions=4", "mlflow.log_model=false"]
    overrides += [f"{stage}.batch_clips={clips}" for stage in STAGES]
    show({"best": trial("best", data, scratch / "best", steps, steps, overrides=overrides)})
    return 0


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tests, papers, best)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rehearsal", action="store_true", help="use tiny models, and a CPU if there is no GPU")
    arguments = parser.parse_args()
    if torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    elif not arguments.rehearsal:
        parser.error("PyTorch sees no CUDA device; --rehearsal tries the same steps without one")
    with TemporaryDirectory(prefix="reelcap-") as folder:
        chosen = [parts[arguments.only]] if arguments.only else parts.values()
        sys.exit(max(part(Path(folder), arguments.rehearsal) for part in chosen))
