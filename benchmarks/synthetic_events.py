"""Synthetic clips of two shapes, one after the other, with template sentences in English and German.

The English names the shapes in a random order, and the German in the order of the clip. So a translator needs the
order of the frames, and no set of frames alone tells it.
"""

import json
from itertools import permutations, product
from pathlib import Path

import numpy as np

from reelcap.datasets.synthetic.shapes import COLOURS, DIRECTIONS, FRAMES, SHAPES, Scene, write_video

_GERMAN_COLOURS = {"red": "rot", "green": "grün", "blue": "blau", "yellow": "gelb"}
_GERMAN_SHAPES = {"circle": "er Kreis", "square": "es Quadrat", "triangle": "es Dreieck"}  # after the adjective's stem


def event_pair(scenes: list[Scene], rng: np.random.Generator) -> dict[str, str]:
    english = [f"{scenes[at].colour} {scenes[at].shape}" for at in rng.permutation(2)]
    german = [_GERMAN_COLOURS[scene.colour] + _GERMAN_SHAPES[scene.shape] for scene in scenes]
    return {
        "en": "A {} and a {} appear, one after the other.".format(*english),
        "de": "Erst erscheint ein {}, dann ein {}.".format(*german),
    }


def write_event_set(folder: Path, counts: dict[str, int], seed: int = 0) -> None:
    """Render `counts[split]` clips and their `captions.jsonl` into `folder`. The two shapes differ in colour."""
    folder.mkdir(parents=True, exist_ok=True)
    kinds = list(product(permutations(COLOURS, 2), product(SHAPES, repeat=2)))
    rng, lines = np.random.default_rng(seed), []
    for split, count in counts.items():
        for number, kind in enumerate(np.resize(rng.permutation(len(kinds)), count)):
            name = f"synthetic-{split}-{number:04d}"
            events = zip(*kinds[kind], rng.choice(list(DIRECTIONS), 2), strict=True)
            scenes = [Scene.random(colour, shape, direction, rng) for colour, shape, direction in events]
            write_video(folder / f"{name}.mp4", (scene.frame(at) for scene in scenes for at in range(0, FRAMES, 2)))
            pair = event_pair(scenes, rng)
            captions = {lang: [sentence] for lang, sentence in pair.items()}
            record = {"id": name, "media": f"{name}.mp4", "split": split, "captions": captions, "pairs": [pair]}
            lines.append(json.dumps(record) + "\n")
    (folder / "captions.jsonl").write_text("".join(lines))
