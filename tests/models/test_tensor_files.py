import hashlib
import random

import pytest
import torch
from safetensors.torch import load_file, save_file

from reelcap import ReelcapError
from reelcap.models.shares import Piece, piece_of, span
from reelcap.models.tensor_files import TensorFiles, write_pieces, write_tensors


def tensors():
    torch.manual_seed(0)
    return {
        "matrix": torch.randn(5, 7),
        "transposed": torch.randn(3, 4).T,
        "half": torch.randn(3).bfloat16(),
        "count": torch.tensor(7),
        "flags": torch.tensor([True, False, True]),
        "none": torch.zeros(0, 3),
    }


def test_the_library_reads_what_is_written_and_the_reverse(tmp_path):
    digest = write_tensors(tmp_path / "ours", tensors())
    assert digest == hashlib.sha256((tmp_path / "ours").read_bytes()).hexdigest()
    torch.testing.assert_close(load_file(tmp_path / "ours"), tensors(), atol=0, rtol=0)
    save_file({name: value.contiguous() for name, value in tensors().items()}, tmp_path / "theirs", {"format": "pt"})
    targets = {name: torch.zeros_like(value) for name, value in tensors().items()}
    TensorFiles([tmp_path / "theirs"]).load_into({name: piece_of(value) for name, value in targets.items()})
    torch.testing.assert_close(targets, tensors(), atol=0, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_pieces_of_any_number_of_writers_give_any_range(tmp_path, seed):
    rng = random.Random(seed)
    world, whole = rng.randint(2, 9), torch.randn(rng.randint(2, 6), rng.randint(1, 6))
    for rank in range(world):
        own = span(whole.numel(), rank, world)
        write_pieces(tmp_path / str(rank), {"w": Piece(whole.shape, own.start, whole.flatten()[own])})
    start, stop = sorted(rng.sample(range(whole.numel() + 1), 2))
    TensorFiles(tmp_path.iterdir()).load_into({"w": Piece(whole.shape, start, read := torch.zeros(stop - start))})
    assert read.equal(whole.flatten()[start:stop])
    (tmp_path / "0").unlink()
    with pytest.raises(RuntimeError, match="a part of w is not stored"):
        TensorFiles(tmp_path.iterdir()).read()


@pytest.mark.parametrize("kept", [0, 4, 30, -1])
def test_a_cut_file_is_named(tmp_path, kept):
    write_tensors(path := tmp_path / "cut", tensors())
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ReelcapError, match="cut is missing or damaged"):
        TensorFiles([path]).read()
