"""A look at a shard folder before training on it. This does not import PyTorch."""

from reelcap.base.storage import Address, locate
from reelcap.datasets.shards.inspection import Inspection, inspect_folder
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.text.tokenize import tokenize


def inspect_shards(folder: Address, *, sheet: Address | None = None) -> Inspection:
    """Count a shard folder's clips and captions, and find clips in two splits. `sheet` is a PNG file to draw."""
    return inspect_folder(ShardFolder(locate(folder)), None if sheet is None else locate(sheet), tokenize)
