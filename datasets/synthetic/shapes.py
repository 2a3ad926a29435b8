"""Synthetic clips: a coloured shape moves across a plain background, with captions made from templates.

A path is as likely in one direction as in the other, so no single frame tells the motion.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

import av
import numpy as np
from PIL import Image, ImageDraw

from reelcap.base.files import output_file, staged_file, write_file

COLOURS = {"red": (225, 45, 45), "green": (45, 190, 70), "blue": (55, 95, 240), "yellow": (240, 220, 50)}
SHAPES = ("circle", "square", "triangle")
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
OPPOSITE = {"left": "right", "right": "left", "up": "down", "down": "up"}
TEMPLATES = (
    "A {colour} {shape} moves {direction}.",
    "A {colour} {shape} is moving {direction}.",
    "A {colour} {shape} is moving {direction} across the screen.",
    "A {colour} {shape} slides {direction} across the screen.",
    "The {colour} {shape} is going {direction}.",
    "A {shape} moves {direction}.",
    "A {colour} shape is sliding {direction} on a dark background.",
    "There is a {colour} {shape} moving {direction}.",
)
SIZE, FRAMES, RATE, CAPTIONS = 96, 12, 8, 5


@dataclass(frozen=True)
class Scene:
    colour: str
    shape: str
    direction: str
    middle: tuple[float, float]  # of the path; lengths are fractions of the picture
    travel: float
    radius: float
    background: int

    @classmethod
    def random(cls, colour: str, shape: str, direction: str, rng: np.random.Generator) -> Self:
        travel, radius = rng.uniform(0.3, 0.5), rng.uniform(0.14, 0.2)
        x, y = (rng.uniform(edge, 1 - edge) for edge in radius + np.abs(DIRECTIONS[direction]) * travel / 2)
        return cls(colour, shape, direction, (x, y), travel, radius, int(rng.integers(10, 60)))

    def backwards(self) -> Self:
        """The same frames in the opposite order."""
        return replace(self, direction=OPPOSITE[self.direction])

    def captions(self, rng: np.random.Generator) -> list[str]:
        words = {"colour": self.colour, "shape": self.shape, "direction": self.direction}
        return [TEMPLATES[at].format(**words) for at in rng.permutation(len(TEMPLATES))[:CAPTIONS]]

    def frame(self, number: int) -> Image.Image:
        progress = (2 * number - (FRAMES - 1)) / (2 * (FRAMES - 1))
        x, y = SIZE * (np.array(self.middle) + np.array(DIRECTIONS[self.direction]) * self.travel * progress)
        radius, colour = SIZE * self.radius, COLOURS[self.colour]
        picture = Image.new("RGB", (SIZE, SIZE), (self.background,) * 3)
        draw, box = ImageDraw.Draw(picture), (x - radius, y - radius, x + radius, y + radius)
        if self.shape == "triangle":
            draw.polygon([(x, y - radius), (x + radius, y + radius), (x - radius, y + radius)], colour)
        else:
            (draw.ellipse if self.shape == "circle" else draw.rectangle)(box, colour)
        return picture

    def render_if_missing(self, path: Path) -> None:
        if not os.path.lexists(path):
            write_video(path, map(self.frame, range(FRAMES)))


def write_video(path: Path, frames: Iterable[Image.Image]) -> None:
    with staged_file(path) as scratch, scratch.open("wb") as file, av.open(file, "w", "mp4") as container:
        container.metadata["comment"] = "synthetic clip rendered by reelcap"
        stream = container.add_stream("h264", RATE, options={"preset": "ultrafast", "crf": "18", "threads": "1"})
        stream.width = stream.height = SIZE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def write_synthetic_set(folder: Path, counts: dict[str, int], seed: int = 0) -> dict[str, Scene]:
    """Render `counts[split]` clips and their `captions.jsonl` into `folder`. Clips that are there are kept.

    Raises, before rendering, if `folder` holds other captions.
    """
    folder.mkdir(parents=True, exist_ok=True)
    kinds = list(product(COLOURS, SHAPES, DIRECTIONS))
    rng = np.random.default_rng(seed)
    scenes, lines = {}, []
    for split, count in counts.items():
        for number, kind in enumerate(np.resize(rng.permutation(len(kinds)), count)):
            name = f"synthetic-{split}-{number:04d}"
            scene = scenes[name] = Scene.random(*kinds[kind], rng)
            record = {"id": name, "media": f"{name}.mp4", "split": split, "captions": {"en": scene.captions(rng)}}
            lines.append(json.dumps(record) + "\n")
    listing, captions = folder / "captions.jsonl", "".join(lines).encode()
    file = output_file(listing, is_ours=lambda _: listing.read_bytes() == captions)
    for name, scene in scenes.items():
        scene.render_if_missing(folder / f"{name}.mp4")
    write_file(file, captions)
    return scenes
