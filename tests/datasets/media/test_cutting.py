from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reelcap.datasets.media.cutting import Cutting, shot_starts
from reelcap.datasets.media.loading import MediaFile, load_frames
from reelcap.datasets.synthetic.shapes import RATE, write_video


def panning(seed, frames):
    """A camera moves over a smooth synthetic scene."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 6, 3), np.uint8)
    scene = Image.fromarray(coarse).resize((288, 96), Image.Resampling.BICUBIC)
    return [scene.crop((3 * at, 0, 3 * at + 96, 96)) for at in range(frames)]


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_shots_begin_at_the_joins_and_nowhere_else(tmp_path, name):
    frames, path = [*panning(0, 20), *panning(1, 10), *panning(2, 50)], tmp_path / name
    step = 0.12 if name == "a.gif" else 1 / RATE
    frames[0].save(path, append_images=frames[1:], duration=120) if name == "a.gif" else write_video(path, frames)
    for cutting, bounds in {
        Cutting(shots=(1, 30)): [0, 20, 30, 80],
        Cutting(shots=(1, 4)): [0, 20, 30, 55, 80],
    }.items():
        with closing(MediaFile(path)) as file:
            np.testing.assert_allclose(cutting.spans(file), step * np.array(list(pairwise(bounds))))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0, 1))), st.floats(0.1, 10), st.floats(2, 10))
def test_every_shot_is_within_the_limits(changes, shortest, factor):
    lengths = np.diff([*shot_starts(changes, 100, shortest, shortest * factor), 100])
    assert lengths.min() >= shortest - 1e-6 and lengths.max() <= shortest * factor + 1e-6


def test_of_two_changes_that_are_too_close_the_stronger_cuts():
    assert shot_starts([(2, 0.3), (2.5, 0.9), (9.5, 1)], 10, 1, 30) == [0, 2.5]


def test_a_cut_is_found_amid_fast_motion(tmp_path):
    noise = np.random.default_rng(0).integers(0, 200, (32, 12, 12, 1), np.uint8)
    tints = np.repeat([[1, 0.8, 0.6], [0.6, 0.8, 1]], 16, 0)[:, None, None]
    write_video(tmp_path / "a.mp4", [Image.fromarray(one).resize((96, 96), 0) for one in np.uint8(noise * tints)])
    with closing(MediaFile(tmp_path / "a.mp4")) as file:
        assert Cutting(shots=(0.1, 30)).spans(file) == [(0, 2), (2, 4)]


def test_a_photograph_on_its_side_stays_whole_and_has_its_true_size(tmp_path):
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (800, 400)).save(tmp_path / "a.jpg", exif=exif)
    with closing(MediaFile(tmp_path / "a.jpg")) as file:
        load_frames(file, count=1, size=16)
        assert file.info() == (400, 800, None, None) and Cutting(shots=(1, 2)).spans(file) == [(None, None)]
