"""Time `shards build` beside its encoder alone, and on long videos.

python benchmarks/building.py FOLDER_OF_CLIPS
"""

import argparse
import json
from fractions import Fraction
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from reelcap import build_shards
from reelcap.datasets.media.loading import load_frames
from reelcap.models.encoders import pretrained_encoder
from reelcap.models.precision import best_device
from timing import header, in_turns, ratios, row, spread

FRAMES, FEW, RATE = 8, 4, 30


def build(media, count, **options):
    """Build shards of `count` clips, repeating the folder's files if it has fewer."""
    names = islice(cycle(sorted(file.name for file in media.iterdir())), count)
    with TemporaryDirectory(prefix="reelcap-") as folder:
        rows = (
            {"id": str(number), "media": name, "split": "train", "captions": {"en": [f"clip {number}"]}}
            for number, name in enumerate(names)
        )
        (annotations := Path(folder, "clips.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        built = build_shards(annotations, media=media, out=Path(folder, "shards"), quiet=True, **options)
    assert sum(built.clips.values()) == count, built


def beside_the_encoder(media, name, clips, repeats):
    """The build's rate is that of the clips beyond the first few, which leaves out loading and storing the weights."""
    encoder, spec, _ = pretrained_encoder(name)
    extract, files = encoder.for_extraction(best_device()).extract, sorted(media.iterdir())[:clips]
    frames = np.concatenate([load_frames(file, count=FRAMES, size=spec.size) for file in files])

    def alone(batch, count=None):
        for start in range(0, count or len(frames), batch):
            extract(frames[start : start + batch])

    tried = in_turns({batch: partial(alone, batch, max(64, batch)) for batch in (2, 4, 8, 16, 32, 64)}, 2)
    batch, built = min(tried, key=lambda size: min(tried[size])), partial(build, media, encoder=name, frames=FRAMES)
    built(FEW)
    contenders = {"alone": partial(alone, batch), "few": partial(built, FEW), "all": partial(built, FEW + clips)}
    times = in_turns(contenders, repeats)
    building = np.subtract(times["all"], times["few"])
    header(name, "Measured")
    row(f"Frames a second, alone, in batches of {batch}", spread(len(frames) / np.array(times["alone"])))
    row("Frames a second, building", spread(len(frames) / building))
    row("Building, % of the encoder's speed", spread(ratios(times["alone"], building), 100))
    row(f"Seconds for {FEW} clips", spread(times["few"]))


def write_video(path, minutes):
    """Synthetic H.264 at 640 × 360: two seconds with one keyframe, repeated."""
    pattern, length = np.random.default_rng(0).integers(256, size=(45, 80, 3), dtype=np.uint8), 2 * RATE
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE, {"g": str(length), "bf": "0", "crf": "35"})
        stream.width, stream.height = 640, 360
        pictures = (np.roll(pattern.repeat(8, 0).repeat(8, 1), shift, 1) for shift in range(length))
        frames = [*(av.VideoFrame.from_ndarray(picture, "rgb24") for picture in pictures), None]
        packets = [packet for frame in frames for packet in stream.encode(frame)]
        for number, packet in enumerate(islice(cycle(packets), minutes * 60 * RATE)):
            copy = av.Packet(bytes(packet))
            copy.stream, copy.is_keyframe, copy.time_base = stream, packet.is_keyframe, Fraction(1, RATE)
            copy.pts = copy.dts = number
            container.mux(copy)


def long_videos(repeats):
    with TemporaryDirectory(prefix="reelcap-") as folder:
        videos = {minutes: Path(folder, f"{minutes}.mp4") for minutes in (1, 10, 60)}
        for minutes, path in videos.items():
            write_video(path, minutes)
        times = in_turns({n: partial(load_frames, path, count=FRAMES, size=224) for n, path in videos.items()}, repeats)
    header("Minutes of video", f"ms for {FRAMES} frames", "Times the shortest")
    for minutes, values in times.items():
        row(minutes, spread(values, 1000), spread(ratios(values, times[1])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("media", type=Path)
    parser.add_argument("--encoder", default="resnet50")
    parser.add_argument("--clips", type=int, default=48)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    beside_the_encoder(arguments.media, arguments.encoder, arguments.clips, arguments.repeats)
    long_videos(arguments.repeats)
