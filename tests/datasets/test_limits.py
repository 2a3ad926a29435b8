"""Small files that unpack to huge ones are refused by a process that could not hold them."""

import gzip
import io
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import h5py
import numpy as np
import pytest

PROGRAM = """
import resource, sys
from pathlib import Path
import h5py
import reelcap
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import Clip
from reelcap.datasets.media.features import FeatureStore, read_feature_file
from reelcap.datasets.media.loading import load_frames
from reelcap.eval.predictions.files import read_predictions
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (700 << 20),) * 2)
readers = {
    ".png": lambda path: load_frames(path, count=1, size=8),
    ".npz": read_feature_file,
    ".h5": lambda path: FeatureStore(path).read(Clip("a", "a")),
}
for path in map(Path, sys.argv[1:]):
    try:
        reader = read_predictions if "predictions" in path.name else readers.get(path.suffix)
        reader(path) if reader else read_references([path])
    except reelcap.ReelcapError as error:
        print(error)
"""


@pytest.mark.slow
def test_each_limit_refuses_within_a_memory_cap(tmp_path):
    endless = gzip.compress(b"x" * (1 << 24), 1) * 128  # 2 GB
    expected = {
        "line.csv.gz": (endless, "the line is longer than 10,000,000"),
        "document.json.gz": (endless, "longer than 500,000,000"),
        "predictions.json.gz": (endless, "longer than 200,000,000"),
        "caption.csv": (b"media,caption\na," + b"x" * 10_001, "the limit is 10,000"),
        "clip.csv": (b"media,caption\n" + (b"a," + b"x" * 9999 + b"\n") * 1001, "more than 10,000,000 characters"),
    }
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 16, 6, 0, 0, 0), b"IDAT" + zlib.compress(bytes(99))
    picture = b"".join(struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in chunks)
    expected["wide.png"] = b"\x89PNG\r\n\x1a\n" + picture, "more than 150,000,000 pixels"
    header, array, packed = (
        {"descr": "<f4", "fortran_order": False, "shape": (1 << 20, 2048)},
        io.BytesIO(),
        io.BytesIO(),
    )
    np.lib.format.write_array_header_1_0(array, header)
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("features.npy", array.getvalue())
    expected["tall.npz"] = packed.getvalue(), "more than 100,000,000 values"
    with h5py.File(packed := io.BytesIO(), "w") as file:
        file.create_dataset("a", header["shape"], "f4", chunks=True)
    expected["tall.h5"] = packed.getvalue(), "more than 100,000,000 values"
    member = tarfile.TarInfo("a.txt")
    member.size = 10_000_384
    picture_member = tarfile.TarInfo("a.jpg").tobuf()
    expected["text.tar"] = picture_member + member.tobuf() + bytes(member.size + 1024), "the limit is 10,000,000"
    for name, (content, _) in expected.items():
        (tmp_path / name).write_bytes(content)
    said = subprocess.check_output([sys.executable, "-W", "ignore", "-c", PROGRAM, *expected], cwd=tmp_path, text=True)
    for line, (name, (_, cause)) in zip(said.splitlines(), expected.items(), strict=True):
        assert name in line and cause in line
