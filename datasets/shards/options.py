"""Checking the options of a build."""

from typing import get_args

from reelcap.base.errors import ReelcapError
from reelcap.base.settings import Store

MAX_FRAMES, MAX_GRID, MAX_VOCABULARY = 512, 64, 1_000_000


def check_sizes(*, frames: int, grid: int, vocab_size: int | None, clips_per_shard: int, workers: int | None) -> None:
    """Raise ReelcapError for a number that is out of range."""
    if not 1 <= frames <= MAX_FRAMES:
        raise ReelcapError(f"--frames is between 1 and {MAX_FRAMES}, not {frames}")
    if vocab_size is not None and not 1 <= vocab_size <= MAX_VOCABULARY:
        raise ReelcapError(f"--vocab-size is between 1 and {MAX_VOCABULARY}, not {vocab_size}")
    if clips_per_shard < 1:
        raise ReelcapError(f"--clips-per-shard is at least 1, not {clips_per_shard}")
    if not 0 <= grid <= MAX_GRID:
        raise ReelcapError(f"--grid is between 1 and {MAX_GRID}, or 0 for no regions, not {grid}")
    if workers is not None and workers < 1:
        raise ReelcapError(f"--workers is at least 1, not {workers}")


def check_streams(
    *, is_pretrained: bool, store: str, grid: int, motion: str | None, encoder_weights: object, motion_weights: object
) -> None:
    """Raise ReelcapError for options about the encoders that do not go together."""
    if store not in get_args(Store):
        raise ReelcapError(f"--store is features or frames, not {store}")
    if not is_pretrained and store == "features":
        raise ReelcapError("encoder tiny has no pretrained weights and trains with the model: use --store frames")
    if not is_pretrained and (grid or encoder_weights or motion is not None):
        raise ReelcapError("--grid, --motion and --encoder-weights need a pretrained --encoder, such as resnet50")
    if motion is not None and store == "frames":
        raise ReelcapError("--motion reads frames that --store frames does not keep: use --store features")
    if motion_weights and motion is None:
        raise ReelcapError(f"--motion-weights needs --motion, to name the model that {motion_weights} is for")
