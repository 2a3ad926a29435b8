"""Where pretrained weights come from: a download, or a user's file."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load
from torch import Tensor, nn

from reelcap.base.errors import ReelcapError


def suggest(name: str, known: Sequence[str], otherwise: str) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=3)
    return f"did you mean {' or '.join(nearest)}?" if nearest else otherwise


def read_state(path: Path) -> dict[str, Tensor]:
    """The weights in a safetensors or torch file, by the bare model's own names. No code in the file is run."""
    if not path.is_file():
        raise ReelcapError(f"{path} is not a file: name a safetensors or torch file of weights")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # a length, then a JSON header
        file.seek(0)
        try:
            state = load(file.read()) if is_safetensors else torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # its message would advise loading the file unsafely
            state = None
    for key in ("state_dict", "model"):  # training scripts nest it
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise ReelcapError(f"{path} is damaged, or holds more than tensors: save the model's state_dict() alone")
    # The prefixes of data-parallel training, and of a shard folder's own files.
    return {str(key).removeprefix("module.").removeprefix("backbone.model."): value for key, value in state.items()}


def load_state(model: nn.Module, state: Mapping[str, Tensor], unused: tuple[str, ...], path: Path, name: str) -> None:
    """Fill every weight of `model`. Only keys that start with one of `unused` may be left over."""
    wanted = model.state_dict()
    state = {key: value for key, value in state.items() if key in wanted or not key.startswith(unused)}
    # Older files do not count batches, and nothing reads the count.
    state = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")} | state
    shared = wanted.keys() & state.keys()
    faults = {
        "it lacks": wanted.keys() - shared,
        "the model has no": state.keys() - shared,
        "the shape differs for": {key for key in shared if wanted[key].shape != state[key].shape},
    }
    for fault, keys in faults.items():
        if keys:
            raise ReelcapError(
                f"{path} does not fit {name}: {fault} {min(keys)}; name the model that it was saved from"
            )
    model.load_state_dict(state)
