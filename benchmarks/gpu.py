"""Check reelcap on a GPU, with random weights and synthetic data. Nothing is downloaded.

    make gpu

`dcrl` and `qwen` compare DC-RL at the paper's size, and Qwen2.5-VL of 3 billion weights, with a CPU. Then they time
bare steps and beam search, and `qwen` times TRL if it is installed. `tests` compares every tiny model with a CPU.
`stack` tests and times `reelcap train`. It alone needs Ray, DeepSpeed and MLflow, and is left out without them.
"""

import argparse
import gc
import os
import subprocess
import sys
import time
import traceback
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch

import beside_trl
import reelcap
from bare_step import BareStep, first_model
from products import operations, peak_rate
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.generation import generate_captions
from reelcap.models.precision import best_device, uses_bf16
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run
from synthetic_shards import write_synthetic_shards
from timing import header, in_turns, row, spread
from untrained_best import FRAMES, save_encoder, save_language_model, write_videos
from untrained_qwen import save_qwen

ROOT, CPU, DEVICE = Path(__file__).parents[1], torch.device("cpu"), best_device()
STAGES = {"xe": "cross-entropy", "scst": "self-critical"}
# The papers' frames and features, and about MSR-VTT's vocabulary.
SHAPES = {"dcrl": (25, {"appearance": 2048 + 512}), "xlsnet": (35, {"appearance": 2048, "classes": 1000})}
CLIPS, WORDS, REHEARSAL_WORDS = 1024, 12_000, 100
TOLERANCES = {"fp32": 1e-3, "bf16": 0.03}  # of the loss; the gradient gets ten times as much


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT).returncode == 0


def pytest(*arguments):
    processes = ["-n", "auto", "--maxprocesses", "8"] if DEVICE.type == "cuda" else []
    return python("-m", "pytest", "-q", "--tb=short", *processes, *arguments)


def prepared(recipe, settings, data):
    shards = ShardFolder(data)
    run = plan_run(load_recipe(recipe, settings), shards, data.with_name(f"{data.name}-run"))
    run.out.mkdir()
    prepare_folder(run, shards)
    return run


def follows_a_cpu(run):
    """Print how far the loss and the gradient of two clips are from a CPU's in fp32. Returns whether they are near."""

    def computed(device, precision):
        bare = BareStep(run, first_model(run, "xe", precision, device), "xe", 1, device, dropout=False, batch_clips=2)
        return bare.backward(precision, bare.batches[0]).item(), bare.gradient().double()

    (loss, gradient), verdicts = computed(CPU, "fp32"), []
    header(run.card.model.name, "Loss", "On a CPU", "Gradient's relative error", "Agrees")
    for precision, tolerance in TOLERANCES.items():
        own_loss, own_gradient = computed(DEVICE, precision)
        error = float((own_gradient - gradient).norm() / gradient.norm())
        verdicts.append(abs(own_loss - loss) < tolerance * loss and error < 10 * tolerance)
        row(precision, f"{own_loss:.5f}", f"{loss:.5f}", f"{error:.1e}", "yes" if verdicts[-1] else "NO")
    return all(verdicts)


def with_peak_memory(work):
    """Return the result of `work`, and the most GB that were allocated on the GPU meanwhile."""
    gc.collect()
    if DEVICE.type != "cuda":
        return work(), ""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return work(), f"{torch.cuda.max_memory_allocated() / 1e9:.1f}"


def time_steps(title, run, options):
    """Print the rates of both stages and of beam search, and return the stages' clips a second.

    Untrained models write until the limit on tokens.
    """
    peak = peak_rate(torch.bfloat16 if uses_bf16("auto", DEVICE) else torch.float32, DEVICE)
    model, rates = first_model(run, "xe", "auto", DEVICE), {}

    def measure(name, work, clips):
        count = operations(work)  # which also warms it up
        times, memory = with_peak_memory(lambda: in_turns({name: work}, options.repeats)[name])
        row(name, spread(clips / seconds for seconds in times), f"{count / median(times) / peak:.1%}", memory)
        if options.profile:
            with torch.profiler.profile() as profile:
                work()
            print(profile.key_averages().table(sort_by=f"self_{DEVICE.type}_time_total", row_limit=15))
        return clips / median(times)

    header(title, "Clips a second", f"Share of the matrix peak, {peak / 1e12:.3g} TFLOP/s", "Peak memory, GB")
    for stage, name in STAGES.items():
        bare = BareStep(run, model, stage, options.steps if stage == "xe" else 1, DEVICE)
        rates[stage] = measure(name, partial(bare.take_all, "auto"), len(bare.batches) * bare.config.batch_clips)
    decode, batch = run.card.decode.with_precision("auto"), bare.batches[0]
    measure(f"beam search, width {decode.beam}", partial(generate_captions, model, batch, decode), len(batch.ids))
    if path := getattr(model.policy, "path", None):
        print(f"\nIt decoded with {type(path).__name__}.")
    return rates


def dcrl(scratch, options):
    clips, words, recipe = (32, REHEARSAL_WORDS, "dcrl-tiny") if options.rehearsal else (CLIPS, WORDS, "dcrl")
    data = write_synthetic_shards(scratch / "features", clips, *SHAPES["dcrl"], words)
    batches = {f"{stage}.batch_clips": 2 for stage in STAGES if options.rehearsal}
    run = prepared(recipe, {"data.max_tokens": 21} | batches, data)
    agrees = follows_a_cpu(run)
    time_steps("DC-RL", run, options)
    return agrees


def qwen(scratch, options):
    """A clip is one picture of 256 tokens, with beside_trl's adapter, captions and samples."""
    batch, side, words = (2, 56, REHEARSAL_WORDS) if options.rehearsal else (16, 448, WORDS)
    model = str(save_qwen(scratch / "qwen", words, options.rehearsal, DEVICE))
    annotations = write_videos(scratch / "videos", 4 * batch, words, side)
    settings = beside_trl.CIDER_ALONE | {"xe.captions": beside_trl.CAPTIONS, "scst.samples": beside_trl.SAMPLES}
    settings |= {"language.rank": beside_trl.RANK, "data.max_tokens": beside_trl.MAX_TOKENS}
    settings |= {f"{stage}.{key}": value for stage in STAGES for key, value in (("batch_clips", batch), ("steps", 99))}
    runs = {}
    for store in ("features", "frames"):
        reelcap.build_shards(annotations, out=scratch / store, encoder=model, frames=1, store=store, quiet=True)
        runs[store] = prepared("tune-small", settings, scratch / store)
    rates = [time_steps(f"Qwen on stored {store}", run, options) for store, run in runs.items()]
    agrees = follows_a_cpu(runs["frames"])
    if not find_spec("trl"):
        print("\nTRL is not installed, so it is not timed.")
        return agrees
    # TRL has a row for each text, so this is as many tokens in a step. It runs without cuDNN's attention too.
    theirs = SimpleNamespace(model=model, steps=options.steps, trl_batch=max(1, batch // beside_trl.CAPTIONS))
    found = {stage: with_peak_memory(partial(beside_trl.with_trl, scratch, stage, theirs)) for stage in STAGES}
    header("TRL", "Clips a second", "Peak memory, GB", "reelcap's ratio to it, on features", "On frames")
    for stage, (seconds, memory) in found.items():
        row(STAGES[stage], spread([1 / seconds]), memory, *(f"{own[stage] * seconds:.1f}" for own in rates))
    return agrees


def tests(scratch, options):
    """Without a GPU, these run on the stand-in for one."""
    return pytest("tests/models/test_cuda.py", *(["-k", "test_a_gpu"] if DEVICE.type == "cuda" else []))


def stack(scratch, options):
    if missing := [name for name in ("ray", "deepspeed", "mlflow") if not find_spec(name)]:
        print(f"Left out: it needs {', '.join(missing)}.")
        return True
    from stack import show_parts
    from trial import trial

    passed, tiny = [pytest("tests/with_ray/test_gpu.py", "tests/training/test_cuda_training.py")], options.rehearsal
    trials, words = {}, REHEARSAL_WORDS if tiny else WORDS
    for name, (frames, streams) in SHAPES.items():
        data = write_synthetic_shards(scratch / f"{name}-shards", CLIPS, frames, streams, words)
        recipe, steps = (f"{name}-tiny", 2) if tiny else (name, 40)
        # Or a barely trained model writes next to nothing.
        overrides = ["xe.lr=1e-3", "decode.length_penalty=1", "mlflow.log_model=false"]
        trials[name] = trial(recipe, data, scratch / name, steps, steps // 2, overrides=overrides)
        passed.append(python("benchmarks/steps.py", data, scratch / name, "--steps=3", "--repeats=2"))

    clips, steps = (2, 1) if tiny else (64, 15)
    encoder, language = save_encoder(scratch / "siglip", tiny), save_language_model(scratch / "t5", tiny)
    annotations, data = write_videos(scratch / "videos", 4 * clips, WORDS), scratch / "frames"
    reelcap.build_shards(annotations, out=data, encoder=str(encoder), frames=FRAMES, grid=2, store="frames", quiet=True)
    overrides = [f"model.language={language}", "xe.captions=4", "mlflow.log_model=false"]
    overrides += [f"{stage}.batch_clips={clips}" for stage in STAGES]
    trials["best"] = trial("best", data, scratch / "best", steps, steps, overrides=overrides)
    show_parts({(f"{name}, {STAGES[stage]}", stage): [each] for name, each in trials.items() for stage in STAGES})
    return all(passed)


def passes(part, options):
    """An error in one part is printed, and leaves the others their time."""
    print(f"\n## {part.__name__}", flush=True)
    start, passed = time.monotonic(), False
    with TemporaryDirectory(prefix="reelcap-") as folder:
        try:
            passed = part(Path(folder), options)
        except (Exception, SystemExit):
            traceback.print_exc()
    gc.collect()
    torch.cuda.empty_cache()  # for the processes of later parts
    print(f"\n{part.__name__} {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s", flush=True)
    return passed


def main(arguments=None):
    parts = {part.__name__: part for part in (dcrl, qwen, tests, stack)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--rehearsal", action="store_true", help="use tiny models, and a CPU if there is no GPU")
    parser.add_argument("--steps", type=int, default=4, help="of cross-entropy in a repeat, and of TRL")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="list the operations that take the most time")
    options = parser.parse_args(arguments)
    if DEVICE.type != "cuda" and not options.rehearsal:
        parser.error("PyTorch has no CUDA device that it can use; --rehearsal tries the same steps without one")
    print(f"{torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'A CPU'}, PyTorch {torch.__version__}")
    return sum(not passes(parts[name], options) for name in options.only)


if __name__ == "__main__":
    os.environ["USE_HUB_KERNELS"] = "0"  # transformers would download some for TRL
    sys.exit(main())
