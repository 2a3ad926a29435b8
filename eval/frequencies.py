"""CIDEr's document frequencies: counted in bounded memory, into a table that processes map and share."""

import mmap
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from math import ceil
from tempfile import TemporaryFile
from typing import IO, Self

import numpy as np

from reelcap.base.storage import Location
from reelcap.base.storage.mapping import map_checked
from reelcap.eval.metrics.arrays import HashIndex, find_runs, sort_hashes
from reelcap.eval.metrics.ngrams import NGrams, count_ngrams, hash_words

BLOCK_CHARACTERS = 300_000  # of the captions whose n-grams are in memory together
MERGED_ROWS = 2**19
_LOOKED_UP_ROWS = 2**15
_PART_BITS = 10  # a hash's top bits give the part that it is merged in
_ROW = np.dtype([("hash", "<u8"), ("clips", "<u4")])
# A table is the numbers of clips and of n-grams, then the sorted hashes, each one's count, and `HashIndex`'s buckets.
_HEADER_BYTES = 16


class InverseDocumentFrequency:
    """Weighs an n-gram by how few of a corpus's `clips` have it. One that is not in `index` counts once."""

    def __init__(self, index: HashIndex, frequencies: np.ndarray, clips: int) -> None:
        self._index, self._frequencies, self._clips = index, frequencies, clips

    @classmethod
    def of_table(cls, table: bytes | mmap.mmap) -> Self:
        """Use what `write_frequencies` wrote, without copying it."""
        clips, size = np.frombuffer(table, "<u8", 2).tolist()
        hashes = np.frombuffer(table, "<u8", size, _HEADER_BYTES)
        frequencies = np.frombuffer(table, "<u4", size, _HEADER_BYTES + hashes.nbytes)
        buckets = np.frombuffer(table, "<i4", offset=_HEADER_BYTES + hashes.nbytes + frequencies.nbytes)
        return cls(HashIndex(hashes, buckets), frequencies, clips)

    @classmethod
    def of_file(cls, file: IO[bytes]) -> Self:
        """Map a table into memory. The file may then be closed."""
        file.flush()
        return cls.of_table(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def arrays(self) -> tuple[np.ndarray, np.ndarray, int, np.ndarray, int]:
        """For a compiled loop: the index's `arrays`, each hash's frequency, and the number of clips."""
        return *self._index.arrays(), self._frequencies, self._clips

    def weigh(self, ngrams: NGrams) -> np.ndarray:
        """Return the weight of each row's n-gram."""
        hashes, weights = ngrams.hashes(), np.full(len(ngrams.keys), np.log(max(1, self._clips)))
        for start in range(0, len(hashes), _LOOKED_UP_ROWS):
            rows, found = self._index.find(hashes[start : start + _LOOKED_UP_ROWS])
            weights[start + rows] = np.log(self._clips / self._frequencies.take(found))
        return weights


def map_table(path: Location, sha256: str) -> InverseDocumentFrequency:
    return InverseDocumentFrequency.of_table(map_checked(path, sha256))


def in_blocks(clips: Iterable[Sequence[str]]) -> Iterator[list[Sequence[str]]]:
    """Group the clips' captions into blocks of about BLOCK_CHARACTERS."""
    block, characters = [], 0
    for captions in clips:
        block.append(captions)
        characters += sum(map(len, captions)) + len(captions)
        if characters >= BLOCK_CHARACTERS:
            yield block
            block, characters = [], 0
    if block:
        yield block


def write_frequencies(clips: Iterable[Sequence[str]], table: IO[bytes]) -> None:
    """Count how many clips have each n-gram, given each clip's tokenized captions, and write those that several have.

    `table` is an empty file that can also be read. Each block of clips is counted into a temporary file, and the blocks
    are then merged for one range of hashes at a time.
    """
    with TemporaryFile() as blocks, TemporaryFile() as counts:
        count, bounds = _count_blocks(clips, blocks)
        step = max(1, 2**_PART_BITS // max(1, ceil(blocks.tell() / _ROW.itemsize / MERGED_ROWS)))
        parts, sizes = list(pairwise([*range(0, 2**_PART_BITS, step), 2**_PART_BITS])), []
        table.write(bytes(_HEADER_BYTES))
        for first, stop in parts:
            hashes, frequencies = _merge(b"".join(_read(blocks, own[first], own[stop]) for own in bounds))
            table.write(hashes.tobytes())
            counts.write(frequencies.tobytes())
            sizes.append(len(hashes))
        counts.seek(0)
        shutil.copyfileobj(counts, table)
    _append_buckets(table, parts, sizes)
    table.seek(0)
    table.write(np.array([count, sum(sizes)], "<u8").tobytes())


def _count_blocks(clips: Iterable[Sequence[str]], file: IO[bytes]) -> tuple[int, list[np.ndarray]]:
    """Write each block's sorted counts. Returns the number of clips, and where each block's parts start in `file`."""
    count, bounds = 0, []
    lowest = np.arange(2**_PART_BITS, dtype=np.uint64) << (64 - _PART_BITS)
    for block in in_blocks(filter(None, clips)):
        owners = np.arange(len(block)).repeat(list(map(len, block)))
        hashes, frequencies = count_ngrams(hash_words(list(chain(*block))), owners).document_frequencies(least=1)
        rows = np.empty(len(hashes), _ROW)
        rows["hash"], rows["clips"] = hashes, frequencies
        bounds.append(file.tell() + _ROW.itemsize * np.append(hashes.searchsorted(lowest), len(rows)))
        file.write(rows.tobytes())
        count += len(block)
    return count, bounds


def _merge(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    rows = np.frombuffer(data, _ROW)
    hashes, positions = sort_hashes(np.ascontiguousarray(rows["hash"]))
    firsts, _ = find_runs(hashes)
    frequencies = np.add.reduceat(rows["clips"][positions], firsts, dtype="<u4")
    return hashes[firsts[frequencies > 1]], frequencies[frequencies > 1]


def _append_buckets(table: IO[bytes], parts: Sequence[tuple[int, int]], sizes: Sequence[int]) -> None:
    """Write where each bucket starts, and the last one ends. `sizes` has the number of hashes in each of `parts`."""
    bits, done = max(_PART_BITS, sum(sizes).bit_length()), 0
    for (first, stop), size in zip(parts, sizes, strict=True):
        hashes = np.frombuffer(_read(table, _HEADER_BYTES + 8 * done, _HEADER_BYTES + 8 * (done + size)), "<u8")
        buckets = np.arange(first << (bits - _PART_BITS), stop << (bits - _PART_BITS), dtype=np.uint64)
        table.seek(0, 2)
        table.write((done + hashes.searchsorted(buckets << (64 - bits))).astype("<i4").tobytes())
        done += size
    table.write(np.array(done, "<i4").tobytes())


def _read(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)
