import json
import tarfile

import pyarrow
import pytest
from openpyxl import Workbook
from pyarrow import parquet

from reelcap import ReelcapError
from reelcap.datasets.archive.listing import list_media
from reelcap.datasets.archive.parts import LocalFile
from reelcap.datasets.media.files import MEDIA_EXTENSIONS

NAMES = ["a, b.mp4", "sub/猫.JPG"]


@pytest.fixture(autouse=True)
def media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/sub").mkdir(parents=True)
    for name in [*NAMES, "notes.md", "._a.mp4"]:
        (tmp_path / "data" / name).write_text(name)
    return tmp_path / "data"


def listed(*names):
    """Each file's name, with its content or its error."""
    return [(file.media, file.error or content(file)) for file in list_media(names, MEDIA_EXTENSIONS)]


def content(file):
    local = LocalFile(file)
    return local.path.read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "a, b.mp4\r\n\r\nsub\\猫.JPG\r\n"),
        ("a.csv", '"a, b.mp4"\nsub/猫.JPG\n'),
        ("a.csv", "\ufeffMy clips\n\nNote;File Name\nx;a, b.mp4\n;\ny;sub/猫.JPG\n"),
        ("a.CSV", 'path\n"a, b.mp4"\nsub/猫\n'),
        ("a.tsv", "video\tstart\na, b.mp4\t\nsub/猫.JPG\t\n"),
        ("a.jsonl", "".join(json.dumps({"video_path": name}) + "\n" for name in NAMES)),
        ("a.json", json.dumps(NAMES)),
        ("a.parquet", None),
        ("a.xlsx", None),
    ],
)
def test_a_table_gives_what_its_folder_does(media, name, text):
    if name == "a.parquet":
        parquet.write_table(pyarrow.table({"media": NAMES}), media / name)
    elif name == "a.xlsx":
        book = Workbook()
        for row in ["Media", *NAMES]:
            book.active.append([row])
        book.save(media / name)
    else:
        (media / name).write_text(text, newline="")
    assert listed(f"data/{name}") == listed("data") == [(f"data/{name}", name) for name in NAMES]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("media,start,end\na.mp4,0,5\n", "line 2: a row's times are not read"),
        ("name,label\na.mp4,x\n", "no header row"),
        ("media\na, b.mp4\n", "line 2: more cells than the header"),
        ("a.mp4\nmedia\nb.mp4\n", "above the header"),
        ("media,label\n,x\n", "line 2: the row names no file"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(media, text, message):
    (media / "a.csv").write_text(text)
    with pytest.raises(ReelcapError, match=message):
        listed("data/a.csv")


def test_members_of_tars_and_whatever_cannot_be_listed(media):
    (media.parent / "tars").mkdir()
    with tarfile.open("tars/0.tar", "w") as tar:
        tar.add(media, ".")
    (media.parent / "tars/1.tar").write_bytes((media.parent / "tars/0.tar").read_bytes()[:2000])
    (media.parent / "tars/link.mp4").symlink_to("nowhere")
    (media / "a.txt").write_text("tars/0.tar/a, b.mp4\nhttps://example.invalid/a.mp4\nsub\n")
    members = [(f"tars/0.tar/{name}", name) for name in NAMES]
    *found, (_, cut), link = listed("tars")
    assert found == members and "cut short" in cut and link == ("tars/link.mp4", "file not found")
    assert listed("data/a.txt") == [
        members[0],
        ("https://example.invalid/a.mp4", "only paths and s3:// addresses are read"),
        ("data/sub", "not a file"),
    ]
