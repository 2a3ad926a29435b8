"""The files that this field has, and an account of every row in them."""

import csv
import io
import json
import random
import tarfile
import unicodedata
import zipfile
from collections import Counter
from datetime import time

import numpy as np
import openpyxl
import pandas as pd
import pytest

import reelcap
from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations import parse_columns, read_annotations
from reelcap.datasets.annotations.formats import workbook

RED, BLUE = "A red card.", "It's blue."
PARTS = [("v", None, 4, [RED]), ("v", 6, 10, [BLUE])]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def tar(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def parquet(*records):
    return pd.DataFrame(records).to_parquet()


def xlsx(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.fixture
def read(tmp_path):
    """Save files, read the ones that are `given` or else all, and check that the rows add up."""

    def read(files, *given, **options):
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        found = read_annotations([tmp_path / name for name in given or files], **options)
        assert found.rows_read == sum(map(len, found.rows.values())) + len(found.left_out)
        assert list(found.rows) == [clip.id for clip in found.clips]
        return found

    return read


def parts(found):
    return [(clip.media, clip.start, clip.end, *clip.captions.values()) for clip in found.clips]


def captions(found):
    return {clip.id: clip.captions["en"] for clip in found.clips}


def splits(found):
    return {clip.id: clip.split for clip in found.clips}


def reasons(found):
    return [row.reason for row in found.left_out]


SRT = f"1\n00:00:00,000 --> 00:00:04,000\n{{\\an8}}<i>A red</i>\ncard.\n\n2\n00:00:06,000 --> 00:00:10,000\n{BLUE}\n"
VTT = (
    "WEBVTT\n\nSTYLE\n::cue { color: red }\n\nfirst\n00:00.000 --> 00:04.000 align:start\n<v Ann>A red card.\n\n"
    "NOTE not a caption\n\nsecond\n00:00:06.000 --> 00:00:10.000\nIt&#39;s blue.\n"
)
STEPS = [{"segment": [0, 4], "id": 0, "sentence": RED}, {"segment": [6, 10], "id": 1, "sentence": BLUE}]
CLOCKS = [["0:00:00.000", "0:00:04.000"], ["0:00:06.000", "0:00:10.000"]]
TIMED = {
    "activitynet.json": {"v": {"duration": 10, "timestamps": [[0, 4], [6, 10]], "sentences": [RED, f"  {BLUE}"]}},
    "youcook2.json": {"database": {"v": {"subset": "training", "recipe_type": "101", "annotations": STEPS}}},
    "youcook2.jsonl": lines(*({"video_id": "v"} | step for step in STEPS)),
    "panda.csv": table(["videoID", "timestamp", "caption", "matching_score"], ["v", CLOCKS, [RED, BLUE], [0.4, 0.5]]),
    "numpy.csv": table(["video", "timestamps", "text"], ["v", np.array([[0.0, 4], [6, 10]]), np.array([RED, BLUE])]),
    "panda.parquet": parquet({"videoID": "v", "timestamp": CLOCKS, "caption": [RED, BLUE]}),
    "typed.csv": f"video,Time range,text\nv,0:00 - 0:04,{RED}\nv,6-10,{BLUE}\n",
    "clock.xlsx": xlsx(a=[["video", "start", "end", "text"], ["v", 0, time(0, 0, 4), RED], ["v", 6.0, "0:10", BLUE]]),
    "v.srt": SRT,
    "v.en.vtt": VTT,
}


@pytest.mark.parametrize("name", TIMED)
def test_timed_captions_become_parts(read, name):
    assert parts(read({name: TIMED[name]})) == PARTS
    if isinstance(text := TIMED[name], str):
        assert parts(read({name: "\ufeff" + text.replace("\r\n", "\n").replace("\n", "\r\n")})) == PARTS


def test_didemo_counts_in_chunks_of_five_seconds_and_follows_most_annotators(read):
    record = {"video": "v", "num_segments": 6, "description": RED, "times": [[0, 0], [1, 2], [1, 2], [2, 2]]}
    assert parts(read({"a.json": [record]})) == [("v", 5, 15, [RED])]


@pytest.mark.parametrize(
    "times",
    [
        {"times": [[1, 4]]},
        {"relevant_windows": [[1, 4]]},
        {"ts": "1.0-4.0"},
        {"cut": [1, 4]},
        {"meta": {"start": 1, "end": 4}},
        {"t0": 1, "t1": 4},
        {"timestamp_sec": 3.5},
    ],
    ids=str,
)
def test_times_in_unknown_units_are_refused_until_columns_says_what_they_are(read, times):
    files, (first, *second) = {"a.jsonl": lines({"video": "v", "caption": RED} | times)}, times
    with pytest.raises(ReelcapError, match=f"line 1: {first} is not understood.*--columns times=none"):
        read(files)
    assert parts(read(files, columns={"times": "none"})) == [("v", None, None, [RED])]
    if first != "timestamp_sec":
        chosen = {"start": first, "end": second[0]} if second else {"times": first}
        assert parts(read(files, columns=chosen)) == [("v", 1, 4, [RED])]


def test_times_are_not_dropped_from_one_row_or_from_a_format_without_them(read):
    found = read({"a.csv": f"video,segment,text\nv,n/a,x\nv,0-4,{RED}\nv,6-10,{BLUE}\n"})
    assert parts(found) == PARTS and reasons(found) == ["not a time"]
    for document in (
        {"images": [{"id": "v"}], "annotations": [{"image_id": "v", "caption": RED, "segment": [0, 4]}]},
        {"videos": [], "sentences": [{"video_id": "v", "caption": RED, "start": 1, "end": 4}]},
    ):
        with pytest.raises(ReelcapError, match="item 1: this format has no times"):
            read({"a.json": document})
        assert captions(read({"a.json": document}, columns={"times": "none"})) == {"v": [RED]}


def test_dates_sizes_and_labels_are_no_times(read):
    others = {"timestamp": "2024-05-01 10:00", "time": 1714557600, "segment": "news", "frame_size": [480, 640]}
    assert parts(read({"a.jsonl": lines({"video": "v", "caption": RED} | others)})) == [("v", None, None, [RED])]


def turns(*texts, role="role", content="content", names=("user", "assistant")):
    return [{role: names[at % 2], content: text} for at, text in enumerate(texts)]


ASK = "What is shown?"
CHATS = {
    "llava": {
        "id": 7,
        "video": "v.mp4",
        "conversations": turns(f"<video>\n{ASK}", RED, role="from", content="value", names=("human", "gpt")),
    },
    "llama-factory": {
        "messages": [{"role": "system", "content": "Be brief."}, *turns(f"{ASK}<video>", RED)],
        "videos": ["v.mp4"],
    },
    "alpaca": {"instruction": f"<video>{ASK}", "input": "", "output": RED, "videos": ["v.mp4"]},
    "ms-swift query": {"query": f"<video>{ASK}", "response": RED, "videos": "v.mp4", "images": None},
    "ms-swift sharegpt": {"conversation": [{"human": ASK, "assistant": RED}], "videos": ["v.mp4"]},
    "typed parts": {
        "messages": turns(
            [{"type": "video", "video": "file://v.mp4"}, {"type": "text", "text": ASK}], [{"type": "text", "text": RED}]
        )
    },
    "inline path": {"id": "a", "messages": turns(f"Picture 1: <img>v.mp4</img>\n{ASK}", RED)},
}


@pytest.mark.parametrize("shape", CHATS)
def test_a_chat_gives_its_answer_and_its_prompt(read, shape):
    chat = CHATS[shape]
    for files in ({"a.jsonl": lines(chat)}, {"a.json": [chat]}, {"a.json": chat}, {"a.parquet": parquet(chat)}):
        [clip] = read(files).clips
        assert (clip.id, clip.media, clip.captions, clip.prompts) == ("v.mp4", "v.mp4", {"en": [RED]}, {"en": [ASK]})


def test_prompts_stay_beside_their_captions_and_other_chats_are_listed(read):
    found = read(
        {
            "a.jsonl": lines(
                {"image": "a.jpg", "caption": ["plain", " "]},
                {"images": ["a.jpg"], "messages": turns("<image>Say nothing.", "")},
                {"images": ["a.jpg"], "messages": turns("<image>List them.", '["dog", "cat"]', "Why?", "Because.")},
                {"images": ["a.jpg", "b.jpg"], "messages": turns("<image><image>Compare.", "Alike.")},
                {"messages": turns("Hello", "Hi")},
            )
        }
    )
    [record] = [clip.record() for clip in found.clips]
    assert record["captions"] == {"en": ["plain", '["dog", "cat"]']} and record["prompts"] == {"en": ["", "List them."]}
    assert reasons(found) == [
        "no caption",
        "later answer in a chat",
        "chat about several files",
        "chat without a video or image",
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'videoid,name,page_dir,duration\n1001,"Red, close",0_5,PT1S\n', {"1001": ["Red, close"]}),
        ("a.csv", f"id,script,descriptions,length\nAB1,Hold it.,{RED};{BLUE},1.0\n", {"AB1": [RED, BLUE]}),
        ("a.json", [{"path": "v.mp4", "cap": [RED]}], {"v.mp4": [RED]}),
        ("a.json", {"a.jpg": [RED, BLUE], "b.jpg": RED}, {"a.jpg": [RED, BLUE], "b.jpg": [RED]}),
        ("a.jsonl", lines({"videoID": "v_000000_000001", "enCap": [RED]}), {"v_000000_000001": [RED]}),
        ("a.parquet", parquet({"id": 7, "text": RED}, {"id": None, "text": None}), {"7": [RED]}),
        ("a.parquet", parquet({"image": {"bytes": None, "path": "a.jpg"}, "text": [RED]}), {"a.jpg": [RED]}),
        (
            "a.xlsx",
            xlsx(a=[["My clips"], [], [None, "ID", "Text"], [None, 7, "A red_x000D_\ncard."], [], [None, 8, 42]]),
            {"7": [RED], "8": ["42"]},
        ),
    ],
    ids=["webvid", "charades", "cap", "keyed", "vatex", "parquet", "hub parquet", "xlsx"],
)
def test_tables_and_records_of_other_shapes(read, name, content, expected):
    assert captions(read({name: content})) == expected


def test_a_workbook_accounts_for_every_sheet(read):
    header = ["media", "caption"]
    book = xlsx(Train=[header, ["a", RED], ["b", "#NAME?"]], Test=[header, ["c", BLUE]], hidden=[header], n=[["hi"]])
    found = read({"a.xlsx": book})
    assert splits(found) == {"a": "train", "c": "test"}
    assert reasons(found) == ["caption is not text", "hidden sheet", "sheet without a header"]
    assert found.left_out[0].place.endswith("a.xlsx, sheet Train, row 3")


def test_damaged_and_huge_files_are_refused(read, monkeypatch):
    book, rows = (
        xlsx(a=[["media", "caption"], ["a", RED]]),
        parquet({"image": {"bytes": b"x", "path": "a"}, "text": RED}),
    )
    with zipfile.ZipFile(other := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "x")
    for name, content in (("a.xlsx", book[:-30]), ("a.xlsx", other.getvalue()), ("a.parquet", rows[:-30])):
        with pytest.raises(ReelcapError, match=f"{name}: cut short"):
            read({name: content})
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ReelcapError, match="unpacks to over 1,000 bytes"):
        read({"a.xlsx": book})


OWN = {"Key": "v", "Says": RED, "n": 3}
OWN_FILES = {
    "a.csv": "My clips\n" + table(OWN, OWN.values()),
    "a.tsv": f"Key\tSays\tn\nv\t{RED}\t3\n",
    "a.jsonl": lines(OWN),
    "a.parquet": parquet(OWN),
    "a.xlsx": xlsx(a=[list(OWN), list(OWN.values())]),
}


@pytest.mark.parametrize("name", OWN_FILES)
def test_a_refusal_lists_the_columns_and_the_flag_then_reads_them(read, name):
    with pytest.raises(ReelcapError, match=r"its columns are Key, Says, n; .*--columns media=COLUMN,caption=COLUMN"):
        read({name: OWN_FILES[name]})
    assert captions(read({name: OWN_FILES[name]}, columns=parse_columns("media=key, Caption=Says"))) == {"v": [RED]}


def test_columns_win_where_a_file_has_them_and_must_be_in_some_file(read):
    files = {"a.csv": "video,image,caption,long,film\na,b,x,y,f\n", "b.csv": "media,caption\nc,z\n"}
    found = read(files, columns={"media": "video", "caption": "long", "source": "film"})
    assert captions(found) == {"a": ["y"], "c": ["z"]} and found.clips[0].source == "f"
    with pytest.raises(ReelcapError, match=r"caption=lnog: no file has that column.*media, caption"):
        read(files, "b.csv", columns={"caption": "lnog"})
    with pytest.raises(ReelcapError, match="'says' is no meaning"):
        read(files, columns={"says": "caption"})
    for text in ("media", "media=", "media=a,media=b"):
        with pytest.raises(ReelcapError, match="gives each meaning one column"):
            parse_columns(text)


@pytest.mark.parametrize(
    "written", [str([RED, BLUE]), json.dumps([RED, BLUE]), str((RED, BLUE)), f"[{RED!r}\n {BLUE!r}]"]
)
def test_the_text_of_a_list_gives_its_sentences(read, written):
    for files in ({"a.csv": table(["id", "caption"], ["v", written])}, {"a.json": {"id": "v", "caption": written}}):
        assert captions(read(files)) == {"v": [RED, BLUE]}
    assert captions(read({"own/v.txt": written}, "own")) == {"v": [RED, BLUE]}


@pytest.mark.parametrize("text", ["[music] a man sings", "[silence]", "('hi') she says", '("Hi")', "(1, 2)", "[3]"])
def test_text_in_brackets_stays_text(read, text):
    assert captions(read({"a.csv": table(["id", "caption"], ["v", text])})) == {"v": [text]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Scene:**\nA card.\n\n**Camera:**\nStill.\n", ["**Scene:** A card. **Camera:** Still."]),
        ("# Card\n- red\n- still\n", ["# Card - red - still"]),
        ("Scene: a card\r\nCamera: still\r\n", ["Scene: a card Camera: still"]),
        ("A card waits. It is red.\n\nNothing moves.\n", ["A card waits. It is red. Nothing moves."]),
        ("A card waits. It is red.\nNothing moves.\n", ["A card waits. It is red.", "Nothing moves."]),
        ("a card\n\na red card\n\n", ["a card", "a red card"]),
    ],
)
def test_a_description_in_sections_is_one_caption(read, text, expected):
    assert captions(read({"own/v.mp4": "", "own/v.txt": text}, "own")) == {"v.mp4": expected}


def test_every_kind_of_sidecar_is_read_or_listed(read):
    files = dict.fromkeys(["a.jpg", "b.2.mp4", "b.2.jpg", "c.mp4", "d.mp4", "e.mp4"], "") | {
        "a.caption": RED,
        "b.2.txt": RED,
        "b.2.srt": SRT,
        "c.srt": SRT,
        "c.de.srt": SRT,
        "c.vtt": VTT,
        "d.json": json.dumps({"caption": BLUE, "start": 60, "end": 70}),
        "e.json": json.dumps({"description": "Like and subscribe"}),
        "f.txt": RED,
    }
    in_folder = read({f"own/{name}": text for name, text in files.items()}, "own")
    for found in (in_folder, read({"a.tar": tar(files)})):
        assert [(clip.id.removeprefix("a.tar/"), len(clip.captions)) for clip in found.clips] == [
            ("a.jpg", 1),
            ("b.2.mp4", 1),
            ("c.mp4@0-4", 2),
            ("c.mp4@6-10", 2),
            ("d.mp4", 1),
        ]
        assert Counter(reasons(found)) == {
            "text without media": 1,
            "captioned by another file": 2,
            "media without a caption": 2,
        }
    assert parts(read({}, "own/c.srt"))[0] == ("c.mp4", None, 4, [RED])


def test_a_sets_own_subfolder_is_used_only_if_it_is_there(read, tmp_path):
    coco = {"images": [{"id": 7, "file_name": "7.jpg"}], "annotations": [{"image_id": 7, "caption": RED}]}
    files = {"captions_val2017.json": coco, "results.csv": "videoid,name,page_dir\n1,x,0_5\n"}
    (tmp_path / "val2017").mkdir()
    (tmp_path / "0_5").mkdir()
    assert [clip.media for clip in read(files, media=tmp_path).clips] == ["val2017/7.jpg", "0_5/1"]
    assert [clip.media for clip in read(files, media=tmp_path / "val2017").clips] == ["7.jpg", "1"]


WRITERS = {
    "jsonl": lambda name: lines({"image": name, "caption": RED}),
    "json": lambda name: {name: {"timestamps": [], "sentences": [RED]}},
    "csv": lambda name: f"media,caption\n{name},{RED}\n",
    "txt": lambda name: f"{name}\t{RED}\n",
    "parquet": lambda name: parquet({"file_name": name, "text": RED}),
    "xlsx": lambda name: xlsx(a=[["media", "caption"], [name, RED]]),
    "tar": lambda name: tar({name: "", f"{name}.txt": RED}),
}
NAMES = {
    "train-00000-of-00002": "train",
    "my_Training.v2": "train",
    "val_1": "val",
    "dev/captions": "val",
    "captions-eval": "test",
    "evaluation set/part0": "test",
    "test/train": "test",
    "training_data/captions_test2017": "test",
    "latest_interval": None,
    "train_val": None,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_names_of_files_and_folders_give_splits_in_every_format(read, suffix):
    found = read({f"{name}.{suffix}": WRITERS[suffix](f"{at}.jpg") for at, name in enumerate(NAMES)})
    assert [clip.split for clip in found.clips] == list(NAMES.values())


def test_the_folders_and_names_of_media_give_splits_where_they_differ(read, tmp_path):
    rows = "media,caption,split\n/dev/train/a.jpg,x,\n/dev/test/b.jpg,x,\n/dev/test/c.jpg,x,val\n/dev/d.jpg,x,\n"
    assert list(splits(read({"a.csv": rows})).values()) == ["train", "test", "val", None]
    assert set(splits(read({"own/train_1.txt": RED, "own/test_1.txt": RED}, "own")).values()) == {"train", "test"}
    assert set(splits(read({"own/a dog.txt": RED}, "own")).values()) == {None}
    files = {
        f"set/{split}/more/{name}": "media,caption\na.jpg,x"
        for split in ("train", "test")
        for name in ("c.csv", "a.jpg")
    }
    expected = {"test/more/a.jpg": "test", "train/more/a.jpg": "train"}
    assert splits(read(files, "set", media=tmp_path / "set")) == expected
    assert splits(read({}, "set/test/more/c.csv", "set/train/more/c.csv", media=tmp_path / "set")) == expected


def test_folders_above_the_media_give_no_split_when_paths_are_mixed(read, tmp_path):
    media = tmp_path / "dev"
    rows = table(["media", "caption"], *([name, "x"] for name in ("a.jpg", media / "b.jpg", media / "test/c.jpg")))
    for folder in (media, None):
        assert list(splits(read({"a.csv": rows}, media=folder)).values()) == [None, None, "test"]


def test_a_file_that_is_written_into_two_splits_stays_in_both(read):
    found = read({"train.csv": "media,caption\n./a.png,x\n", "test.csv": "media,caption\na.png,y\n"})
    assert [(clip.id, clip.media, clip.split, *clip.captions["en"]) for clip in found.clips] == [
        ("a.png@train", "a.png", "train", "x"),
        ("a.png", "a.png", "test", "y"),
    ]


def test_split_lists_reach_parts_and_account_for_what_they_drop(read):
    rows = "media,start,end,caption\na.mp4,0,1,x\na.mp4,1,2,x\nb.mp4,,,x\nc.mp4,,,x\nc.mp4,,,y\n"
    found = read({"a.csv": rows, "train.txt": "b.mp4\ngone\na\n", "eval.txt": "a\n"})
    assert splits(found) == {"a.mp4@0-1": "test", "a.mp4@1-2": "test", "b.mp4": "train"}
    assert reasons(found) == ["in no split list", "in no split list", "listed without a caption", "in two split lists"]


def test_split_lists_in_a_folder_of_sidecars_are_followed(read):
    files = {f"own/{name}.{kind}": "x" for name in ("a", "b", "test_tube") for kind in ("jpg", "txt")}
    found = read(files | {"own/train.txt": "a\ntest_tube\n", "own/test.txt": "b.jpg\n"}, "own")
    assert splits(found) == {"a.jpg": "train", "b.jpg": "test", "test_tube.jpg": "train"} and not found.left_out


def test_spellings_of_one_path_make_one_clip(read):
    names = ["a/é.png", "./a/é.png", "a\\é.png", "a//é.png", "b/../a/é.png", unicodedata.normalize("NFD", "a/é.png")]
    assert captions(read({"a.csv": table(["media", "caption"], *([name, name] for name in names))})) == {
        names[0]: names
    }


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("00000/0000001_00002.mp4", "00000/0000001"),
        ("film-Scene-012.mp4", "film"),
        ("clips/-a_cdefghij_000010_000020.mp4", "youtube:-a_cdefghij"),
        ("camera_left_240101_120000.mp4", None),
        ("IMG_0001.jpg", None),
    ],
)
def test_the_name_of_a_part_tells_its_source(read, name, source):
    for found in (read({f"own/{name}": "", f"own/{name}.txt": RED}, "own"), read({"a.csv": f"media,text\n{name},x"})):
        assert found.clips[0].source == source and "source" not in found.clips[0].record()


def test_an_address_tells_the_source(read):
    files = {
        "a.json": {
            "videos": [{"video_id": "a", "url": "https://www.youtube.com/watch?v=abcdefghijk"}],
            "sentences": [{"video_id": "a", "caption": RED}],
        },
        "b.csv": "videoID,url,caption\nb,https://youtu.be/abcdefghijk?t=5,x\n",
        "c.tar": tar({"c.mp4": "", "c.txt": RED, "c.json": '{"url": "http://m.youtube.com/watch?x=1&v=abcdefghijk"}'}),
        "d.tar": tar({"12_0.mp4": "", "12_0.txt": RED}),
    }
    assert [clip.source for clip in read(files).clips] == [*["youtube:abcdefghijk"] * 3, "d.tar/12"]


BAD_ROWS = {
    "v,5,5,x,": "end not after start",
    "v,soon,,x,": "not a time",
    "v,,,x,holdout": "unknown split",
    "v,,, ,": "no caption",
    ",,,x,": "names no clip",
    "v,,,a,b,c": "cells do not line up",
    "v": "too few cells",
    'v,,,"Hi" she says,': "stray quote",
    'v,,,"unclosed,': "stray quote",
    "v,,,\"[['a'], ['b']]\",": "caption is not text",
    "v,,," + "x" * 10_001 + ",": "caption is too long",
}


@pytest.mark.parametrize("seed", range(20))
def test_a_bad_row_is_listed_and_costs_no_other(read, seed):
    rng = random.Random(seed)
    rows = [f'{n}.mp4,,,"good, {n}",' for n in range(10)] + rng.sample(sorted(BAD_ROWS), 5)
    rng.shuffle(rows)
    found = read({"a.csv": "\n".join(["media,start,end,caption,split", *rows])})
    assert found.rows_read == 15 and captions(found) == {f"{n}.mp4": [f"good, {n}"] for n in range(10)}
    assert [(row.place.rpartition(" ")[2], row.reason) for row in found.left_out] == [
        (str(line), BAD_ROWS[row]) for line, row in enumerate(rows, 2) if row in BAD_ROWS
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.jsonl",
            '{"id": "v", "caption": "x"}\n[1]\n{"id": "w", "captoin": "x"}\n{"id": "w", "cap',
            ["not an object", "no caption", "not valid JSON"],
        ),
        (
            "a.json",
            {
                "v": {"timestamps": [[0, 4], [7, 6]], "sentences": ["x", "y"]},
                "w": {"timestamps": [[0, 4], [5, 6]], "sentences": ["x"]},
            },
            ["end not after start", "times and captions differ in number"],
        ),
        (
            "a.json",
            {"images": [{"id": 1}, {"id": 2}], "annotations": [{"image_id": n, "caption": "x"} for n in (1, 3)]},
            ["unknown image", "no caption"],
        ),
        (
            "v.srt",
            "1\n00:00:00,000 --> 00:00:04,000\nx\n\n2\n00:00:05,000 -> 00:00:06,000\ny\n\n"
            "3\n00:00:07,000 --> 00:00:08,000\n\n4\n00:00:09 --> 00:00:10\nz\n",
            ["not a time", "no caption", "not a time"],
        ),
    ],
    ids=["lines", "activitynet", "coco", "srt"],
)
def test_other_formats_list_their_bad_rows_and_a_score_refuses_them(read, tmp_path, name, content, expected):
    found = read({name: content})
    assert list(captions(found).values()) == [["x"]] and reasons(found) == expected
    (tmp_path / "said.json").write_text(json.dumps([{"image_id": found.clips[0].id, "caption": "x"}]))
    with pytest.raises(ReelcapError) as refusal:
        reelcap.score(tmp_path / "said.json", tmp_path / name, meteor=False)
    assert str(found.left_out[0]) in str(refusal.value)


@pytest.mark.parametrize(
    "record", [{"video": "v", "says": RED}, {"video": "v", "caption": ""}, {"id": "v", "split": "test"}]
)
def test_a_file_without_any_caption_is_refused_even_beside_a_good_one(read, record):
    with pytest.raises(ReelcapError, match=r"b\.jsonl.*no (caption|row has both)"):
        read({"a.csv": "media,caption\na,x\n", "b.jsonl": lines(record)})


def test_neighbouring_rows_of_one_clip_keep_their_own_fates(read):
    rows = [
        {"id": 1, "media": "a", "caption": "one"},
        {"id": 1, "media": "a", "caption": "two "},
        {"id": 1.0, "media": "a", "caption": "a fractional id"},
        {"id": 1, "media": "a", "caption": " "},
        {"id": 1, "media": "a", "caption": "three", "prompt": "Count."},
        {"id": 1, "media": "b", "caption": "other media"},
        {"id": 1, "media": "b", "caption": "other media again"},
        {"id": 1, "media": "a", "caption": "four"},
    ]
    found = read({"a.jsonl": lines(*rows)})
    assert captions(found) == {"1": ["one", "two", "three", "four"]}
    assert found.clips[0].prompts == {"en": ["", "", "Count.", ""]}
    assert [row.place[-1] for row in found.left_out] == list("3467")
    assert [place[-1] for place in found.rows["1"]] == list("1258")
