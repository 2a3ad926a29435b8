import json
import tracemalloc

import pytest

from reelcap.base.errors import ReelcapError
from reelcap.datasets import spill
from reelcap.datasets.annotations import read_annotations
from reelcap.datasets.shards.splits import assign_splits
from reelcap.datasets.spill import SpillDict, SpillList


@pytest.mark.parametrize("block", [1, 4])
def test_a_list_on_disk_reads_as_a_list(block):
    nested = json.loads("[" * 700 + "]" * 700)  # too deep for pickle
    expected = [[number] for number in range(30)]
    found = SpillList(expected[:11], block)
    assert found.extend(expected[11:]) == expected[11:]
    assert found == expected and found[-3] == [27] and found[25:2:-4][1:] == expected[25:2:-4][1:]
    assert found[5] is not expected[5]
    found.extend([nested, *expected])
    assert found[30] is nested and found[31:] == expected
    with pytest.raises(IndexError):
        found[61]


def test_a_dict_on_disk_reads_as_a_dict():
    pairs = [("a", 1), (("a", 1, None), 2), ("\udc80", None), ("b", 4), (("a", 1.0, None), 5), ("a", 6), ("1", 7)]
    found = SpillDict(pairs)
    assert list(found.items()) == list(found.pairs()) == list(dict(pairs).items()) and len(found) == 5
    assert "\udc80" in found and "c" not in found and found.get(("a", 2, None)) is None


def test_a_full_temporary_folder_is_named(monkeypatch):
    def refuse(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(spill, "TemporaryFile", refuse)
    with pytest.raises(ReelcapError, match=r"No space left.*set TMPDIR"):
        SpillList(range(9))


@pytest.mark.slow
def test_reading_and_splitting_keep_little_of_each_row_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("reelcap.datasets.shards.related.BATCH_CLIPS", 50)

    def peak(rows):
        file = tmp_path / "captions.csv"
        file.write_text("media,caption\n" + "".join(f"{row}.mp4,clip {row}{' again' * 20}\n" for row in range(rows)))
        tracemalloc.start()
        assert len(assign_splits(read_annotations([file]).clips)) == rows
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(5)  # imports
    assert (peak(2500) - peak(1000)) / 1500 < 150  # bytes, which is less than a row's text
