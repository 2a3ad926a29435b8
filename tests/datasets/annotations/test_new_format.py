"""A new annotation format is one module, and one line in the registry."""

import json

import pytest

import reelcap
from reelcap import ReelcapError
from reelcap.datasets.annotations import read_annotations, registry

HEAD = "from reelcap.datasets.annotations.rows import Entry\n"
FILE = """
import tomllib
def matches_file(path):
    return path.suffix == ".toml"
def read_file(path, options):
    for name, caption in tomllib.loads(path.read_text()).items():
        yield Entry(f"{path}, {name}", media=name, captions=[(options.lang, caption)])
"""
DOCUMENT = """
def matches_document(document):
    return "reels" in document
def read_document(path, document, options):
    return [Entry(f"{path}, {name}", media=name, captions=[(options.lang, text)]) for name, text in document["reels"]]
"""
RECORD = """
def matches_record(columns):
    return {"reel", "says"} <= columns.by_name.keys()
def read_record(record, options):
    yield Entry(record.place, media=record["reel"], captions=[(options.lang, record["says"])])
"""
TEXT = """
def matches_text(file):
    return " => " in file.first_rows()[0]
def read_text(file, options):
    for place, line in file.rows():
        name, caption = line.split(" => ")
        yield Entry(place, media=name, captions=[(options.lang, caption)])
"""
CLIP = "synthetic-train-0000.mp4"


@pytest.mark.parametrize(
    ("module", "name", "content"),
    [
        (FILE, "a.toml", f'"{CLIP}" = "a dog runs"'),
        (DOCUMENT, "a.json", json.dumps({"reels": [[CLIP, "a dog runs"]]})),
        (RECORD, "a.csv", f"Reel,Says\n{CLIP},a dog runs"),
        (TEXT, "a.txt", f"{CLIP} => a dog runs"),
    ],
    ids=["file", "document", "record", "text"],
)
def test_a_module_and_a_line_add_a_format(module, name, content, clips, tmp_path, monkeypatch, request):
    (file := tmp_path / name).write_text(content)
    with pytest.raises(ReelcapError):
        read_annotations([file])
    (tmp_path / f"format_{request.node.callspec.id}.py").write_text(HEAD + module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, f"format_{request.node.callspec.id}"))
    assert [(clip.media, clip.captions) for clip in read_annotations([file]).clips] == [(CLIP, {"en": ["a dog runs"]})]
    assert reelcap.build_shards(file, media=clips, out=tmp_path / "shards", encoder="tiny").clips == {"train": 1}
