"""Names give splits where they are meant to, and everyday words do not."""

import pytest
from PIL import Image

import reelcap
from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations import read_annotations

T, V, H = "train", "val", "test"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "expected",
    [
        {"dogs_training.csv": T},
        {"my_test_file.csv": H},
        {"dogs_test_1.csv": H, "dogs_test_2.csv": H},
        {"dog_training.csv": T, "cats.csv": None},
        {"crash_test/captions.csv": None, "dogs/captions.csv": None},
        {"train.csv": T},
        {"captions.test.csv": H},
        {"captions_val2014.csv": V},
        {"vatex_public_test_english_v1.1.csv": H},
        {"test-00000-of-00002.csv": H},
        {"dogs_train.csv": T, "cats_test.csv": H},
        {"dogs.csv": None, "dogs_test.csv": H},
    ],
    ids="+".join,
)
def test_names_of_tables(tmp_path, expected):
    paths = [write(tmp_path / name, f"media,caption\n{at}.jpg,x\n") for at, name in enumerate(expected)]
    assert [clip.split for clip in read_annotations(paths).clips] == list(expected.values())


def test_a_name_that_may_or_may_not_hold_out_a_file_is_refused(tmp_path):
    paths = [write(tmp_path / f"{name}.csv", f"media,caption\n{name}.jpg,x\n") for name in ("dogs", "crash_test")]
    with pytest.raises(ReelcapError, match=r"crash_test\.csv: its name may or may not make it the test split"):
        read_annotations(paths)
    assert f"not read, as the name gives no split: {paths[0]}; pass it too" in read_annotations([tmp_path]).notes


@pytest.mark.parametrize("kind", ["table", "folder"])
@pytest.mark.parametrize(
    "expected",
    [
        {"train_station.mp4": None, "crash_test.mp4": None},
        {"test tubes/a.jpg": None, "flasks/a.jpg": None},
        {"test tubes/a.jpg": None, "train_station/a.jpg": None},
        {"test tubes/a.jpg": None, "train/a.jpg": None, "bus/a.jpg": None},
        {"dev/a.jpg": None, "design/a.jpg": None},
        {"valid/a.jpg": None, "invalid/a.jpg": None},
        {"dev/a.jpg": None, "dev/b.jpg": None},
        {"train/a.jpg": T, "dev/a.jpg": V},
        {"photos/a.jpg": None, "test/a.jpg": H},
        {"cats_train/a.jpg": T, "cats_test/a.jpg": H, "more/a.jpg": None},
        {"train/a.jpg": T, "test_unseen/a.jpg": H},
        {"train2017/test tubes/a.jpg": T, "val2017/train_station/a.jpg": V},
        {"train/dev/a.jpg": T, "test/train/a.jpg": H},
        {"training_images/test/a.jpg": H, "test_data/train/a.jpg": H},
        {"train2017/dev/a.jpg": T, "test2017/train/a.jpg": H},
    ],
    ids="+".join,
)
def test_names_of_media(tmp_path, kind, expected):
    if kind == "table":
        given = write(tmp_path / "a.csv", "media,caption\n" + "".join(f"{name},x\n" for name in expected))
    else:
        given = tmp_path
        for name in expected:
            write(write(tmp_path / name, "").with_suffix(".txt"), "x")
    assert {clip.media: clip.split for clip in read_annotations([given]).clips} == expected


def test_a_build_says_which_names_gave_splits(tmp_path, capsys):
    rows = {"test.csv": ["a/red.png"], "captions.csv": ["test tubes/blue.png", "flasks/green.png"]}
    for name, files in rows.items():
        for file in (tmp_path / file for file in files):
            file.parent.mkdir()
            Image.new("RGB", (16, 16), file.stem).save(file)
        table = write(tmp_path / name, "media,caption\n" + "".join(f"{file},a card\n" for file in files))
        reelcap.build_shards(table, out=table.with_suffix(""), encoder="tiny", frames=1)
    told = capsys.readouterr().err
    assert "split test: 1 row, from the name test.csv" in told
    assert "no split is taken from the name test tubes" in told
