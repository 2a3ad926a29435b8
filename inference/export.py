"""Handing a model to people who do not use reelcap."""

from os import PathLike
from pathlib import Path

import torch

from reelcap.base.errors import ReelcapError
from reelcap.base.files import staged_folder
from reelcap.base.storage import Address, locate
from reelcap.inference.model_folder import Model


def export(model: Address, *, out: str | PathLike[str], adapter: bool = False) -> Path:
    """Write a tuned model to the new folder `out`, as transformers loads it: with merged weights, or as an adapter."""
    folder = locate(out)
    if not isinstance(folder, Path):
        raise ReelcapError(f"cannot export to {out}: give a local folder, and upload that")
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise ReelcapError(f"{out} exists, and is not an empty folder: choose another --out")
    loaded = Model.load(locate(model), torch.device("cpu"), "fp32")
    with staged_folder(folder) as scratch:
        loaded.policy.export(scratch, adapter=adapter)
    return folder
