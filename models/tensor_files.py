"""Safetensors files that are written a tensor at a time, and read by ranges, on a path or on S3.

The library holds all of a file's tensors at once, and Python's lock while it writes them. A file may hold pieces of
tensors: its metadata then gives each piece's start and the shape of the whole.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from math import prod
from pathlib import Path
from typing import IO, NamedTuple

import torch
from torch import Tensor

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location, S3Path
from reelcap.models.shares import Piece, piece_of

_NAMES = {
    **{torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.bool: "BOOL"},
    **{torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8"},
}
_TYPES = {name: dtype for dtype, name in _NAMES.items()}
_METADATA, _LONGEST_HEADER = "__metadata__", 100_000_000


def write_tensors(
    path: Path,
    layout: Mapping[str, Tensor],
    fetch: Callable[[str], Tensor] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> str:
    """Write tensors with the shapes and types of `layout`, and return the file's SHA-256. `fetch` gives the values."""
    names = sorted(layout, key=lambda name: (-layout[name].itemsize, name))  # so that each is aligned
    header: dict[str, object] = {_METADATA: metadata} if metadata else {}
    end = 0
    for name in names:
        tensor, start = layout[name], end
        end += tensor.numel() * tensor.itemsize
        header[name] = {"dtype": _NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    values = (_bytes((fetch or layout.__getitem__)(name).to("cpu", layout[name].dtype)) for name in names)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for part in chain([memoryview(len(text).to_bytes(8, "little") + text)], values):
            digest.update(part)
            file.write(part)
    return digest.hexdigest()


def write_pieces(path: Path, pieces: Mapping[str, Piece]) -> str:
    places = {
        name: json.dumps({"start": start, "shape": shape})
        for name, (shape, start, values, _) in pieces.items()
        if values.numel() < prod(shape)
    }
    layout = {
        name: piece.values if name in places else piece.values.view(piece.shape) for name, piece in pieces.items()
    }
    return write_tensors(path, layout, metadata=places)


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data


class _Stored(NamedTuple):
    path: Location
    offset: int  # in bytes
    start: int
    size: int
    dtype: torch.dtype


class TensorFiles:
    """The tensors whose pieces some files hold between them. Raises ReelcapError if one is missing or damaged."""

    def __init__(self, paths: Iterable[Location]) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._stored: dict[str, list[_Stored]] = defaultdict(list)
        for path in paths:
            with _explained(path), _open(path) as file:
                self._index(path, file)

    def load_into(self, pieces: Mapping[str, Piece]) -> None:
        """Fill each piece, reading no other values. Raises RuntimeError if one is not stored, or has another shape."""
        reads: dict[Location, list[tuple[int, torch.dtype, Tensor]]] = defaultdict(list)
        with ExitStack() as afterwards:
            for name, (shape, start, values, _) in pieces.items():
                if self.shapes.get(name) != tuple(shape):
                    raise RuntimeError(f"{name} is not stored with the shape {shape}")
                if not values.is_contiguous():
                    afterwards.callback(values.copy_, values := values.contiguous())
                missing = values.numel()
                for stored in self._stored[name]:
                    first, last = max(start, stored.start), min(start + values.numel(), stored.start + stored.size)
                    if first < last:
                        offset = stored.offset + (first - stored.start) * stored.dtype.itemsize
                        reads[stored.path].append((offset, stored.dtype, values.view(-1)[first - start : last - start]))
                        missing -= last - first
                if missing:
                    raise RuntimeError(f"a part of {name} is not stored")
            for path, own in reads.items():
                with _explained(path), _open(path) as file:
                    _read(file, own)

    def read(self) -> dict[str, Tensor]:
        """Return every tensor whole."""
        tensors = {name: torch.empty(shape, dtype=self._stored[name][0].dtype) for name, shape in self.shapes.items()}
        self.load_into({name: piece_of(tensor) for name, tensor in tensors.items()})
        return tensors

    def _index(self, path: Location, file: IO[bytes]) -> None:
        if (length := int.from_bytes(file.read(8), "little")) > _LONGEST_HEADER:
            raise ValueError("it is not a safetensors file")
        header = json.loads(file.read(length))
        places = header.pop(_METADATA, {})
        for name, entry in header.items():
            place = json.loads(places[name]) if name in places else {"start": 0, "shape": entry["shape"]}
            offset, count = 8 + length + entry["data_offsets"][0], prod(entry["shape"])
            self._stored[name].append(_Stored(path, offset, place["start"], count, _TYPES[entry["dtype"]]))
            self.shapes[name] = tuple(place["shape"])


def _read(file: IO[bytes], reads: Sequence[tuple[int, torch.dtype, Tensor]]) -> None:
    for offset, dtype, target in sorted(reads, key=lambda read: read[0]):
        buffer = torch.empty(target.shape, dtype=dtype)
        file.seek(offset)
        if file.readinto(_bytes(buffer)) != buffer.nbytes:  # type: ignore[attr-defined]
            raise ValueError("it is cut short")
        target.copy_(buffer)


def _open(path: Location) -> IO[bytes]:
    return path.open("rb", block_size=1 << 20) if isinstance(path, S3Path) else path.open("rb")


@contextmanager
def _explained(path: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ReelcapError(f"{path} is missing or damaged: {error}") from None
