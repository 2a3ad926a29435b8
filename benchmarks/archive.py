"""Captioning an archive: its speed, its memory and its cuts.

python benchmarks/archive.py speed HUB_MODEL FOLDER_OF_CLIPS [--clips 16] [--frames 2]
python benchmarks/archive.py workers HUB_MODEL FOLDER_OF_CLIPS [--batches 2] [--frames 2]
python benchmarks/archive.py files MODEL       # the driver's memory, from 2,000 to 20,000 synthetic clips
python benchmarks/archive.py length MODEL      # ten minutes and an hour of synthetic video, by shots
python benchmarks/archive.py shots FOLDER_OF_CLIPS [--joins 200]
python benchmarks/archive.py report            # the page for a million synthetic rows
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import psutil

import reelcap
from reelcap.datasets.media.cutting import Cutting
from reelcap.datasets.media.files import VIDEO_EXTENSIONS
from reelcap.datasets.media.loading import MediaFile, media_seconds
from reelcap.datasets.synthetic.shapes import RATE, Scene, write_synthetic_set, write_video
from timing import header, row, seconds

TOLERANCE_SECONDS = 0.2


def videos_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix in VIDEO_EXTENSIONS)


def plain_loop(name: str, files: list[Path], frames: int, dtype: str):
    """What a user writes from the model's card: one clip at a time."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from reelcap.models.hub.chat import video_metadata
    from reelcap.models.hub.processor import HubConfig

    processor = AutoProcessor.from_pretrained(name)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)
    content = [{"type": "video"}, {"type": "text", "text": HubConfig(name="hub").prompt}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def caption(file: Path) -> str:
        with av.open(file) as container:
            every, length = list(container.decode(video=0)), container.duration // 1000
        chosen = [every[(2 * at + 1) * len(every) // (2 * frames)].to_ndarray(format="rgb24") for at in range(frames)]
        video = {"videos": [[np.stack(chosen)]], "video_metadata": [video_metadata(frames, length)]}
        inputs = processor(text=[text], **video, do_sample_frames=False, return_tensors="pt").to(model.dtype)
        with torch.inference_mode():
            tokens = model.generate(**inputs, do_sample=False, max_new_tokens=512)
        return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    return lambda: [caption(file) for file in files]


def speed(options: argparse.Namespace, scratch: Path) -> None:
    """Loading the model is left out of every rate."""
    import torch

    from reelcap.datasets.archive.listing import list_media
    from reelcap.datasets.archive.parts import PartDecoder
    from reelcap.models.precision import uses_bf16

    name, files = options.paths[0], videos_in(Path(options.paths[1]))
    model, chosen = reelcap.CaptionModel(name, frames=options.frames), files[: options.clips]
    decoder = PartDecoder(model.card.visual, model.batch_size, Cutting())
    decoded = list(decoder.batches(decoder.jobs(list_media(map(str, chosen), decoder.extensions))))
    model.describe_parts(decoded[0][:1], None, None)
    captions: dict[str, list] = {}
    has_bf16 = uses_bf16("auto", torch.device("cpu"))  # emulated, it would take many minutes
    contenders = {
        "The plain transformers loop": plain_loop(name, chosen, options.frames, "auto"),
        **({"The same, told to use bf16": plain_loop(name, chosen, options.frames, "bfloat16")} if has_bf16 else {}),
        "reelcap": lambda: [one.caption for one in model.describe(chosen)],
        "reelcap on decoded frames": lambda: [model.describe_parts(parts, None, None) for parts in decoded],
    }
    rates = {
        title: len(chosen) / seconds(lambda title=title, run=run: captions.update({title: run()}))
        for title, run in contenders.items()
    }
    header("On all cores", "Clips a second", "Times the plain loop")
    for title, rate in rates.items():
        row(title, f"{rate:.3f}", f"{rate / next(iter(rates.values())):.2f}")
    plain, *others = list(captions.values())[:-1]
    same = " and ".join(str(sum(map(str.__eq__, plain, other))) for other in others)
    print(f"\nOf {len(chosen)} captions, {same} equal the plain loop's")


def workers(options: argparse.Namespace, scratch: Path) -> None:
    """A rate starts when each worker has finished one batch."""
    name, files = options.paths[0], videos_in(Path(options.paths[1]))
    batch_size = reelcap.CaptionModel(name, frames=options.frames).batch_size
    header("One-thread workers", "Clips a second")
    for count in (1, 2):
        own = files[: batch_size * count * (options.batches + 1)]
        row(count, f"{workers_rate(name, own, options.frames, count, scratch / f'{count}.jsonl'):.3f}")


def workers_rate(name: str, files: list[Path], frames: int, workers: int, out: Path) -> float:
    """The whole command is pinned to as many cores as it has workers."""
    cores = sorted(os.sched_getaffinity(0))[:workers]
    command = [sys.executable, "-m", "reelcap", "caption", name, *files, f"--frames={frames}", f"--workers={workers}"]
    commits = dict[Path, tuple[float, int]]()
    with subprocess.Popen([*command, "--out", out], preexec_fn=lambda: os.sched_setaffinity(0, cores)) as process:
        while process.poll() is None and sum(count for _, count in commits.values()) < len(files):
            for part in sorted(set(out.parent.glob(f".{out.name}.reelcap/part-*")) - set(commits)):
                commits[part] = part.stat().st_mtime, part.read_bytes().count(b"\n")
            time.sleep(0.02)
    times, counts = zip(*list(commits.values())[: len(files) // next(iter(commits.values()))[1]], strict=True)
    return sum(counts[workers:]) / (times[-1] - times[workers - 1])


def watch(*arguments: object) -> tuple[float, float, float]:
    """Run a command. Returns its seconds, its own peak memory in GB, and the largest of its children's."""
    started, peaks = time.monotonic(), dict[int, float]()
    with psutil.Popen([sys.executable, "-m", "reelcap", *map(str, arguments)], stdout=sys.stderr) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):  # one has ended
                for process in (driver, *driver.children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9
            time.sleep(0.2)
    if driver.returncode:
        sys.exit(driver.returncode)
    return time.monotonic() - started, peaks.pop(driver.pid), max(peaks.values(), default=0)


def files(options: argparse.Namespace, scratch: Path) -> None:
    write_synthetic_set(scratch / "clip", {"train": 1})
    header("Files", "Seconds", "The driver, GB")
    for count in (2000, 20_000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.mp4").hardlink_to(next(scratch.glob("clip/*.mp4")))
        taken, driver, _ = watch("caption", options.paths[0], folder, "--workers=2", "--out", out := f"{folder}.jsonl")
        assert Path(out).read_text().count("\n") == count
        row(f"{count:,}", f"{taken:.0f}", f"{driver:.3f}")


def length(options: argparse.Namespace, scratch: Path) -> None:
    rng = np.random.default_rng(0)
    scenes = [Scene.random(colour, "square", "left", rng) for colour in ("red", "green", "blue", "yellow")]
    frames = [scene.frame(number // 4) for scene in scenes for number in range(5 * RATE)]
    header("Minutes", "Rows", "Seconds", "The command, GB", "A decoder, GB")
    for minutes in (1, 10, 60):
        write_video(
            video := scratch / f"{minutes}.mp4", (frames[at % len(frames)] for at in range(60 * minutes * RATE))
        )
        taken, *peaks = watch("caption", options.paths[0], video, "--shots", "--max-shot=5", "--out", f"{video}.jsonl")
        rows = Path(f"{video}.jsonl").read_text().count("\n")
        row(minutes, rows, f"{taken:.1f}", *(f"{peak:.3f}" for peak in peaks))


def cuts_in(video: Path) -> list[float]:
    with closing(MediaFile(video)) as file:
        return [start for start, _ in Cutting.choose(None, True, None, 1e6).spans(file)[1:]]


def shots(options: argparse.Namespace, scratch: Path) -> None:
    """Join pieces of 2 to 6 seconds of different clips, at the first clip's frame rate, and look for the joins."""
    rng, clips = random.Random(options.seed), videos_in(Path(options.paths[0]))
    clips = [clip for clip in rng.sample(clips, min(len(clips), options.joins)) if media_seconds(clip) > 3]
    decoded = {}
    for clip in clips:
        with av.open(clip) as container:
            rate = Fraction(container.streams.video[0].average_rate).limit_denominator(1001)
            decoded[clip] = rate, [frame.reformat(320, 240, "yuv420p") for frame in container.decode(video=0)]
    rate, alone = decoded[clips[0]][0], {clip: cuts_in(clip) for clip in clips}
    joins, own_cuts, count, clip = [], [], 0, None
    with av.open(video := scratch / "joined.mp4", "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "23", "sc_threshold": "0"})
        stream.width, stream.height = 320, 240
        for _ in range(options.joins + 1):
            clip = rng.choice([other for other in clips if other != clip])
            (own_rate, frames), now = decoded[clip], float(count / rate)
            taken = min(rng.uniform(2, 6), float(len(frames) / own_rate))
            start = rng.uniform(0, float(len(frames) / own_rate) - taken)
            joins.append(now)
            own_cuts += [now + cut - start for cut in alone[clip] if start < cut < start + taken]
            for number in range(int(taken * rate)):
                frame = frames[int((start + number / rate) * own_rate)]
                frame.pts, frame.time_base, frame.pict_type, count = count, 1 / rate, 0, count + 1
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    started, found = time.process_time(), cuts_in(video)
    frames_a_second = count / (time.process_time() - started)

    def near(times: list[float], others: list[float], tolerance: float = TOLERANCE_SECONDS) -> list[bool]:
        return [any(abs(one - other) <= tolerance for other in others) for one in times]

    extra = [cut for cut, is_join in zip(found, near(found, joins), strict=True) if not is_join]
    inherited = sum(near(extra, own_cuts, max(TOLERANCE_SECONDS, 1 / rate)))
    assert all(later - earlier >= 1 for earlier, later in pairwise(joins))
    print(f"{len(clips)} clips at {float(rate):.3g} frames a second; searched at {frames_a_second:.0f} a CPU-second")
    print(f"{sum(near(joins[1:], found))} of {options.joins} joins found within {TOLERANCE_SECONDS} s")
    print(f"{len(extra)} other cuts, of which {inherited} are also found in the clips alone")
    print(f"The clips alone: {sum(map(len, alone.values()))} cuts, in {sum(map(bool, alone.values()))} of them")


def report(options: argparse.Namespace, scratch: Path) -> None:
    write_synthetic_set(scratch, {"train": 20})
    rng, clips = random.Random(0), videos_in(scratch)
    with (table := scratch / "rows.jsonl").open("w") as file:
        for number in range(1_000_000):
            own = {"media": str(clips[number % 20]), "caption": f"synthetic caption {number}", "start": 0, "end": 1}
            file.write(json.dumps(own | {"duration": 1, "confidence": rng.random(), "loops": False}) + "\n")
    taken, peak, _ = watch("report", table, "--out", page := scratch / "report.html")
    print(f"A million rows: {taken:.1f} s, {peak:.2f} GB, and a page of {page.stat().st_size / 1e6:.1f} MB")


def main() -> None:
    commands = {command.__name__: command for command in (speed, workers, files, length, shots, report)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--batches", type=int, default=2, help="timed for each worker")
    parser.add_argument("--joins", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="0 served to choose the thresholds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commands[options.command](options, Path(scratch))


if __name__ == "__main__":
    main()
