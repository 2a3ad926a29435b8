import gzip
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from reelcap.base.errors import ReelcapError
from reelcap.base.text.tags import canonical_lang
from reelcap.datasets.annotations import files, read_references
from reelcap.datasets.clips import Clip, canonical_split

CLIPS = [
    Clip("a.mp4", "a.mp4", "train", {"en": ["a dog runs", "a dog, brown; fast"]}),
    Clip("-b_1_2.mp4", "-b_1_2.mp4", "val", {"en": ['he says "hi" in a café']}),
]
OBJECTS = [{"media": clip.media, "split": clip.split, "captions": clip.captions} for clip in CLIPS]
JSON_LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in OBJECTS)
CSV = """media,caption,split
a.mp4,a dog runs,train
-b_1_2.mp4,"he says ""hi"" in a café",validate
a.mp4,"a dog, brown; fast",
"""
MSRVTT = {
    "info": {},
    "videos": [
        {"video_id": "a.mp4", "id": 0, "split": "train", "start time": 5.0, "end time": 9.0},
        {"video_id": "-b_1_2.mp4", "id": 1, "split": "validate"},
    ],
    "sentences": [{"video_id": clip.id, "caption": text} for clip in CLIPS[::-1] for text in clip.captions["en"]],
}
FORMATS = {
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "array.json": json.dumps(OBJECTS, indent=1),
    "array.jsonl": json.dumps(OBJECTS, indent=1),
    "table.csv": CSV,
    "TABLE.TXT": CSV,
    "msrvtt.json": json.dumps(MSRVTT, indent=1),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    return lambda name, content, **options: read_references([write(name, content)], **options)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_clips_however_it_is_saved(read, name):
    text = FORMATS[name]
    for saved in (text, "\ufeff" + text, text.strip(), *(text.replace("\n", end) for end in ("\r\n", "\r", "\n \n"))):
        assert read(name, saved) == CLIPS
        assert read(name + ".gz", gzip.compress(saved.encode())) == CLIPS


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace("dog; brown", "dog, brown"),
        CSV.replace(",", "\t").replace("dog\t", "dog,"),
        CSV.replace(",", ", ").replace(",  ", ", "),
        CSV.replace("media,caption,split", ' Media ,"CAPTION", Split'),
        CSV.replace("\n", ",\n"),
        CSV.replace("\n", ",\n").replace("split,", "split"),
        CSV.replace("\n", ",x\n"),
        CSV.replace("\n", "\n,,\n"),
        CSV.replace("dog, brown", "dog,\r\nbrown"),
        CSV.replace('fast",', 'fast"'),
        "My captions,,\nExported,2024-05-01,\n\n" + CSV,
        "sep=,\n" + CSV,
        CSV + "\ufeffmedia,caption,split\na.mp4, ,train\n",
    ],
)
def test_tables_as_spreadsheets_save_them(read, text):
    assert read("a.csv", text) == CLIPS


def test_table_ids_and_languages(read):
    text = "caption,id,media,lang\na dog,007,v/a.mp4,EN\n一只狗,007,,zh\nein Hund,007,v/a.mp4,\n"
    captions = {"en": ["a dog"], "zh": ["一只狗"], "de": ["ein Hund"]}
    assert read("a.csv", text, lang="DE") == [Clip("007", "v/a.mp4", None, captions)]


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"media": "a", "captions": ["x", " ", None, " y "]}, Clip("a", "a", None, {"en": ["x", "y"]})),
        ({"media": "a", "captions": "x", "split": ""}, Clip("a", "a", None, {"en": ["x"]})),
        ({"Media": "a", "Caption": "x", "lang": "ZH"}, Clip("a", "a", None, {"zh": ["x"]})),
        ({"id": 0, "captions": {"de": "x", "fr": []}}, Clip("0", "0", None, {"de": ["x"]})),
        ({"id": "i", "media": "a", "split": "Dev", "notes": 1, "text": "x"}, Clip("i", "a", "val", {"en": ["x"]})),
        (
            {"id": "a", "caption": "x", "pairs": [{"en": "y", "ZH": "z"}, {"en": "", "zh": "w"}]},
            Clip("a", "a", None, {"en": ["x"], "zh": ["z", "w"]}, [{"en": "y", "zh": "z"}]),
        ),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_as_people_type_it(read, name, item, expected):
    assert read(name, json.dumps(item)) == [expected]


def test_quotes_are_ordinary_in_headerless_text(read):
    clips = read("a.txt", 'Title\t\nvid1\t"a dog\n\nvid2\tsays "hi", twice\r\nvid1\truns"\n')
    assert [(clip.id, clip.media, clip.captions["en"]) for clip in clips] == [
        ("vid1", "vid1", ['"a dog', 'runs"']),
        ("vid2", "vid2", ['says "hi", twice']),
    ]


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\v", "\f", "\x85", "\x1c", "|||", "🐕"])
def test_odd_characters_stay_inside_their_caption(read, character):
    caption = f"a{character}dog"
    for name, text in {
        "a.jsonl": json.dumps({"id": "v", "caption": caption}, ensure_ascii=False),
        "a.csv": f"id,caption\nv,{caption}\n",
        "a.txt": f"v\t{caption}\n",
    }.items():
        assert read(name, text) == [Clip("v", "v", None, {"en": [caption]})]


def test_files_are_merged_by_id(write):
    first = write("zh.jsonl", '{"id": "v", "captions": {"zh": "狗"}, "pairs": [{"en": "dog", "zh": "狗"}]}')
    second = write("en.csv", "id,media,caption,split\nu,u.mp4,a cat,\nv,v.mp4,a dog,test\n")
    assert read_references([first, second, first]) == [
        Clip("v", "v.mp4", "test", {"en": ["a dog"], "zh": ["狗"]}, [{"en": "dog", "zh": "狗"}]),
        Clip("u", "u.mp4", None, {"en": ["a cat"]}),
    ]


def test_a_conflict_names_both_places(write):
    first = write("a.jsonl", '\n{"id": "v", "media": "v.mp4", "caption": "x"}')
    second = write("b.csv", 'id,media,caption\nu,u.mp4,"two\nlines"\nv,other.mp4,x\n')
    with pytest.raises(ReelcapError, match=r"b\.csv, line 4: clip 'v' has the media .* in .*a\.jsonl, line 2"):
        read_references([first, second])


MISTAKES = [
    ("a.csv", "media,caption\na.mp4,a dog, running\n", "line 2: the cells do not line up"),
    ("a.csv", "media,caption,notes\nb.mp4,x,\na.mp4,a dog,running,\n", "line 3: the cells do not line up"),
    ("a.csv", "media,caption,lang\na.mp4,a dog, running\n", "line 2: the cells do not line up"),
    ("a.csv", "media,caption,split\na.mp4,a dog, running\n", "line 2: unknown split 'running'"),
    ("a.csv", 'media,caption\na.mp4,"a dog\nb.mp4,a cat\n', "line 2: a quote is unclosed"),
    ("a.csv", 'media,caption\na.mp4,"a dog\nb.mp4,"a cat"\n', "line 2: a quote is unclosed"),
    ("a.csv", 'media,caption\na.mp4,"a dog\nb.mp4,a nail of 5"\n', "line 2: a quote is unclosed"),
    ("a.csv", "media,caption\na.mp4;a dog\n", "line 2: the row ends before its caption"),
    ("a.csv", "media,caption\na.mp4,a dog\n,a cat\n", "line 3: it names no clip"),
    ("a.csv", "a.mp4,a dog\nmedia,caption\nz.mp4,a cat\n", "line 1: data above the header"),
    ("a.csv", "media,caption,Caption\na.mp4,x,y\n", "both 'caption' and 'Caption' could be the caption"),
    ("a.csv", "a.mp4,a dog\n", "no header row"),
    ("a.csv", "media,caption\n", "lists no clips"),
    ("a.csv", "media,caption\na.mp4,café\n".encode("cp1252"), "not UTF-8"),
    ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
    ("a.csv", "media,caption\na.mp4,a\0dog\n", "line 2: the caption holds U.0000"),
    ("a.txt", "v1\ta dog\nv2 a cat\n", "line 2: expected an id, a tab"),
    ("a.txt", "v1\ta dog\ttrain\n", "its columns are v1, a dog, train; .* or add a header"),
    ("a.txt", "v1\tx\nv2\ta dog\ttrain\n", "line 2: more than two columns"),
    ("a.tsv", "video_id\tlabel\nv1\ta dog\n", "its columns are video_id, label"),
    ("a.tsv", '"v1"\t"a dog"\n', "line 1: quoted cells"),
    ("a.txt", "v1\t" + "x" * 10_001, "line 1: the caption has 10,001 characters"),
    ("a.txt", "v1\t" + "x" * files.MAX_LINE_CHARS, "line 1: the line is longer"),
    ("a.jsonl", JSON_LINES[:-10], "line 2: not valid JSON"),
    ("a.jsonl", '"a.mp4"', "line 1: expected an object"),
    ("a.jsonl", '{"id": "a", "caption": "x", "caption": "y"}', "line 1: .*'caption' appears twice"),
    ("a.jsonl", '{"id": "a", "caption": "x", "Caption": "y"}', "line 1: both 'caption' and 'Caption'"),
    ("a.jsonl", '{"id": "a", "captoins": ["x"]}', "its columns are id, captoins"),
    ("a.jsonl", '{"id": "a", "caption": "\\ud83d"}', "line 1: the caption holds U.D83D"),
    ("a.jsonl", '{"id": "a", "captions": [["a", "dog"]]}', "line 1: the caption must be text"),
    ("a.jsonl", '{"id": "a", "captions": {"../en": "x"}}', "line 1: '../en' is not a language tag"),
    ("a.jsonl", '{"id": "a", "caption": "x", "lang": ["en"]}', "line 1: the language must be text"),
    ("a.jsonl", '{"id": "a", "pairs": [["x", "y"]]}', "line 1: pairs must be a list of objects"),
    ("a.jsonl", '{"id": true, "caption": "x"}', "line 1: the id must be text"),
    ("a.json", "[" * 100_000, "not valid JSON"),
    ("a.json", '[{"id": "a"},\n', "line 2: not valid JSON .it ends too early"),
    ("a.json", '[{"id": "a", "caption": "x"}, {"caption": "x"}]', "item 2: it names no clip"),
    ("a.json", '{"images": [], "annotations": []}', "lists no clips"),
    ("a.json", '{"videos": []}', "needs a list named 'sentences'"),
    ("a.json", '{"videos": [], "sentences": [{"video_id": "v"}]}', "sentences item 1: expected an object with caption"),
    ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "cut short"),
    ("a.csv.gz", CSV, "not a gzip file"),
    *[(name, "x", "not read; save a table as .xlsx or CSV") for name in ("a.xls", "a.zip", "a.tar.gz")],
    *[(name, "", "lists no clips") for name in ("a.csv", "a.txt", "a.json", "a.jsonl", "a.jsonl.gz")],
]


@pytest.mark.parametrize(("name", "content", "cause"), MISTAKES, ids=[cause for *_, cause in MISTAKES])
def test_a_mistake_is_named_with_its_file_and_cause(read, name, content, cause):
    with pytest.raises(ReelcapError, match=f"{name}.*{cause}"):
        read(name, content)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ReelcapError, match=r"a\.csv: file not found"):
        read_references([tmp_path / "a.csv"])
    with pytest.raises(ReelcapError, match="has no captions: it needs"):
        read_references([tmp_path])


def test_a_json_document_has_a_limit_of_its_own(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 20)
    assert read("a.json", json.dumps(MSRVTT)) == CLIPS
    monkeypatch.setattr(files, "MAX_DOCUMENT_CHARS", 100)
    with pytest.raises(ReelcapError, match="longer than 100 characters"):
        read("a.json", json.dumps(MSRVTT))


def test_reading_annotations_imports_nothing_heavy():
    code = "import sys, reelcap.datasets.annotations; print(*{'av', 'numpy', 'PIL', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_split_and_language_names():
    names = (" Training", "VALIDATE", "validation", "valid", "dev", "Testing")
    assert [canonical_split(name) for name in names] == ["train", "val", "val", "val", "val", "test"]
    assert canonical_lang(" pt-BR ") == "pt-br"
    with pytest.raises(ReelcapError, match="use train, val or test"):
        canonical_split("holdout")
    for name in ("", "e n", "a/b", "en.x", "文字", "x" * 36):
        with pytest.raises(ReelcapError, match="not a language tag"):
            canonical_lang(name)


@pytest.mark.skipif("REELCAP_DATA" not in os.environ, reason="REELCAP_DATA is not set")
@pytest.mark.parametrize(
    ("pattern", "splits", "captions"),
    [
        ("msrvtt_*.json.gz", {"train": 6513, "val": 497, "test": 2990}, 200_000),
        ("msvd_sents_test_lc_nopunc.txt", {"test": 670}, 27_763),
    ],
)
@pytest.mark.slow
def test_published_files(pattern, splits, captions):
    clips = read_references(sorted(Path(os.environ["REELCAP_DATA"], "scores").glob(pattern)))
    assert Counter(clip.split for clip in clips) == splits
    assert sum(len(clip.captions["en"]) for clip in clips) == captions
