"""Public data sets, in the shapes they are distributed in."""

import gzip
import json
import os
from collections import Counter
from pathlib import Path

import pytest

import reelcap
from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations import read_references
from reelcap.datasets.clips import Clip

DOG, CAT, BIRD = ({"en": en, "zh": zh} for en, zh in [("a dog", "狗"), ("a cat", "猫"), ("a bird", "鸟")])
FIRST, SECOND = "-aaaa_bbbb__5_15", "ccccccccccc_0_9"


def both(*pairs):
    return {lang: [pair[lang] for pair in pairs] for lang in ("en", "zh")}


TOKENS = {"Flickr8k.token.txt": "a.jpg#0\ta dog\na.jpg#1\ta cat\nb.jpg#0\ta bird\nc.jpg.1#0\tin no list\n"}
LISTS = {"Flickr_8k.trainImages.txt": "a.jpg\nuncaptioned.jpg\n", "Flickr_8k.devImages.txt": "b.jpg\n"}
ZHG = "b.jpg#zhg#0 鸟\na.jpg#zhg#0 狗\na.jpg#zhg#1  猫\n"
MULTI30K = {"val.en": "a dog\na\tcat\na bird\n", "val.zh": "狗\n\n鸟\n\n", "val.txt": "a.jpg\nb.jpg#7\nc.jpg\n"}
CORPUS = """VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description
-aaaa_bbbb_,5,15,1,clean,9,English,a dog

-aaaa_bbbb_,5,15,2,clean,9,German,"ein Hund, braun"
-aaaa_bbbb_,5,15,3,unverified,9,English,
ccccccccccc,0,9,4,unverified,9,english.,a cat
"""
MSVD_EXTRAS = {
    "cn.csv": "id,video_id,sentence\n1,vid2.mp4,猫\n2,vid1.mp4,狗\n",
    "youtube_mapping.txt": f"{FIRST} vid1\n{SECOND} vid2\n",
    "train_list.txt": f"{FIRST}\n",
    "test_list.txt": f"{SECOND}\n",
}
SOURCES = [{"source": "youtube:-aaaa_bbbb_"}, {"source": "youtube:ccccccccccc"}]
MSVD_CLIPS = [
    Clip("vid1", FIRST, "train", both(DOG), **SOURCES[0]),
    Clip("vid2", SECOND, "test", both(CAT), **SOURCES[1]),
]
TEN = [{"en": f"dog {n}", "zh": f"狗{n}"} for n in range(10)]
COCO = {"images": [{"id": 9, "file_name": "9.jpg"}], "annotations": [{"id": 1, "image_id": 9, "caption": "a dog\n"}]}
KARPATHY = {"filename": "9.jpg", "imgid": 0, "split": "restval", "sentences": [{"raw": "A dog.", "tokens": ["a"]}]}

SETS = {
    "flickr8k": (
        TOKENS | LISTS | {"zhg.txt": ZHG},
        [
            Clip("a.jpg", "a.jpg", "train", both(DOG, CAT), [DOG, CAT]),
            Clip("b.jpg", "b.jpg", "val", both(BIRD), [BIRD]),
        ],
    ),
    "flickr8k written in Chinese": (
        TOKENS | LISTS | {"zhc.txt": ZHG.replace("zhg", "zhc")},
        [Clip("a.jpg", "a.jpg", "train", both(DOG, CAT)), Clip("b.jpg", "b.jpg", "val", both(BIRD))],
    ),
    "flickr8k paired by number": (
        {"zhm.txt": "a.jpg#ZHM#1 猫\n", "en.txt": "a.jpg#0\ta dog\na.jpg#1\ta cat\n"},
        [Clip("a.jpg", "a.jpg", None, {"en": ["a dog", "a cat"], "zh": ["猫"]}, [CAT])],
    ),
    "multi30k": (
        MULTI30K,
        [
            Clip("a.jpg", "a.jpg", "val", both(DOG), [DOG]),
            Clip("b.jpg", "b.jpg", "val", {"en": ["a\tcat"]}),
            Clip("c.jpg", "c.jpg", "val", both(BIRD), [BIRD]),
        ],
    ),
    "multi30k task 2": (
        {"train.1.en": "a dog\n", "train.2.en": "a cat\n", "train.1.zh": "鸟\n", "train_images.txt": "a.jpg\n"},
        [Clip("a.jpg", "a.jpg", "train", {"en": ["a dog", "a cat"], "zh": ["鸟"]})],
    ),
    "vatex lines": (
        {"test.id": "-v_1&0\n-v_1&1\n", "test.tok.en": " a dog\n a cat\n", "test.tok.zh": "狗\n猫\n"},
        [Clip("-v_1", "-v_1", "test", both(DOG, CAT), [DOG, CAT])],
    ),
    "vatex": (
        {
            "vatex_validation_v1.0.json": [{"videoID": "-v_1", "enCap": both(*TEN)["en"], "chCap": both(*TEN)["zh"]}],
            "vatex_public_test_english_v1.1.json": [{"videoID": "w", "enCap": ["a dog"]}],
        },
        [Clip("-v_1", "-v_1", "val", both(*TEN), TEN[5:]), Clip("w", "w", "test", {"en": ["a dog"]})],
    ),
    "msvd corpus alone": (
        {"corpus.csv": CORPUS},
        [
            Clip(FIRST, FIRST, None, {"en": ["a dog"]}, **SOURCES[0]),
            Clip(SECOND, SECOND, None, {"en": ["a cat"]}, **SOURCES[1]),
        ],
    ),
    "msvd corpus": ({"corpus.csv": CORPUS} | MSVD_EXTRAS, MSVD_CLIPS),
    "msvd descriptions": ({"all.txt": f"# notes\n#\n\n{FIRST} a dog\n{SECOND} a cat\n"} | MSVD_EXTRAS, MSVD_CLIPS),
    "msvd references": ({"sents.txt": "vid1\ta dog\nvid2\ta cat\n"} | MSVD_EXTRAS, MSVD_CLIPS),
    "coco": ({"captions_val2014.json": COCO}, [Clip("9", "val2014/9.jpg", "val", {"en": ["a dog"]})]),
    "coco of one's own": ({"latest.json": COCO}, [Clip("9", "9.jpg", None, {"en": ["a dog"]})]),
    "karpathy coco": (
        {"dataset_coco.json": {"images": [KARPATHY | {"cocoid": 9, "filepath": "val2014"}]}},
        [Clip("9", "val2014/9.jpg", "train", {"en": ["A dog."]})],
    ),
    "karpathy flickr": (
        {"dataset_flickr8k.json": {"images": [KARPATHY | {"split": "test"}]}},
        [Clip("9.jpg", "9.jpg", "test", {"en": ["A dog."]})],
    ),
    "id and caption under a language's suffix": (
        {"train.en": "a\ta dog\nb\ta cat\n", "train.txt": "a\n"},
        [Clip("a", "a", "train", {"en": ["a dog"]})],
    ),
}
WAYS_TO_SAVE = {
    "clean": lambda name, text: (name, text.encode()),
    "windows": lambda name, text: (name.upper(), text.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n"),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.rstrip().encode())),
}


def save(folder, files, way="clean"):
    paths = []
    for name, content in files.items():
        saved_name, data = WAYS_TO_SAVE[way](name, content if isinstance(content, str) else json.dumps(content))
        paths.append(folder / saved_name)
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_bytes(data)
    return paths


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("name", SETS)
def test_a_set_gives_its_clips_however_it_is_saved(tmp_path, name, way):
    files, clips = SETS[name]
    assert read_references(save(tmp_path, files, way)) == clips


@pytest.mark.parametrize("name", ["flickr8k", "multi30k", "vatex", "msvd corpus", "msvd descriptions"])
def test_neither_the_order_of_files_nor_the_default_language_matters(tmp_path, name):
    files, clips = SETS[name]
    found = read_references(save(tmp_path, files)[::-1], lang="zh")
    assert sorted(found, key=lambda clip: clip.id) == clips


def test_the_msvd_corpus_adds_the_language_that_is_asked_for(tmp_path):
    first, _ = read_references(save(tmp_path, {"corpus.csv": CORPUS}), lang="de")
    assert first.captions == {"de": ["ein Hund, braun"], "en": ["a dog"]}


def test_chinese_references_are_scored_by_image_name(tmp_path):
    predicted = [{"image_id": "a.jpg", "caption": "狗"}, {"image_id": "b.jpg", "caption": "鸟"}]
    predictions, references = save(tmp_path, {"p.json": predicted, "zhm.txt": ZHG.replace("zhg", "zhm")})
    assert reelcap.score(predictions, references, lang="zh", meteor=False).rouge_l == pytest.approx(100)


MISTAKES = [
    ({"g.txt": ZHG, "m.txt": "a.jpg#zhm#4 狗\n"}, r"m\.txt, line 1: .*g\.txt, line 2; pass one Chinese set"),
    (TOKENS | {"lemma.txt": "a.jpg#1\ta cat\n"}, r"lemma\.txt, line 1: caption 1 of a\.jpg was already given"),
    ({"a.txt": "a.jpg#0\ta dog\nthat runs\n"}, r"a\.txt, line 2: expected IMAGE"),
    (
        {"a.csv": "media,caption,split\na.jpg,x,train\n", "test.txt": "a.jpg\n"},
        r"test\.txt, line 1: .* has the split 'test' here, but 'train'",
    ),
    (TOKENS | {"train_val.txt": "a.jpg\n"}, r"train_val\.txt: .*its name must say"),
    (TOKENS | {"train.txt": '"a.jpg"\n'}, r"train\.txt, line 1: .*without quotes"),
    (TOKENS | {"train.txt": "z\n"}, r"token\.txt: none of its clips"),
    (TOKENS | {"train.txt": "a.jpg\nb.JPG\n"}, r"train\.txt, line 2: 'b.JPG' differs in letter case"),
    ({"a.txt": "a.jpg#0\ta dog\tnotes\n"}, r"a\.txt, line 1: more than two columns"),
    (LISTS, "trainImages.txt: it only lists clips"),
    (MULTI30K | {"val.zh": "狗\n猫\n"}, r"val\.zh has 2 lines, but .*val\.txt has 3"),
    (MULTI30K | {"val.txt": "a.jpg\n\nc.jpg\n"}, r"val\.txt and val\.en and val\.zh, line 2: it names no clip"),
    (MULTI30K | {"val.tok.en": "a\nb\nc\n"}, r"val\.tok\.en: a second file in en"),
    (MULTI30K | {"val.id": "a\nb\nc\n"}, r"val\.en: both .* could name its clips"),
    (MULTI30K | {"train.de": "ein Hund\n"}, r"train\.de: its lines name no clips"),
    ({"a.csv": CORPUS.replace("-aaaa_bbbb_", "#NAME?")}, r"a\.csv, line 2: '#NAME\?_5_15' is not a YouTube id"),
    ({"a.csv": CORPUS.replace("a cat", "a cat, asleep")}, r"a\.csv, line 6: the cells do not line up"),
    ({"a.csv": CORPUS.replace("English", "")}, r"a\.csv, line 2: the Language cell is empty"),
    ({"a.txt": f"{FIRST} a dog\nthat runs\n"}, r"a\.txt, line 2: expected YOUTUBEID"),
    ({"cn.csv": MSVD_EXTRAS["cn.csv"], "train_list.txt": FIRST}, r"cn\.csv: none of its clips.*id map"),
    ({"a.csv": CORPUS, "map.txt": f"{FIRST} vid1\n{SECOND} vid1\n"}, r"map\.txt, line 2: vid1 is mapped twice"),
    ({"a.json": [{"videoID": "v", "enCap": "a"}]}, "item 1: expected a list of captions"),
    ({"a.json": [{"videoID": "v", "enCap": ["a", "b"], "chCap": ["狗"]}]}, "item 1: 2 captions in enCap cannot"),
    ({"a.json": COCO | {"images": []}}, "annotations item 1: no image has the id '9'"),
    ({"a.json": COCO | {"annotations": [{"image_id": 9, "bbox": []}]}}, "item 1: expected an object with caption"),
    ({"a.json": {"images": [KARPATHY | {"sentences": ["a dog"]}]}}, "images item 1: expected an object with raw"),
]


@pytest.mark.parametrize(("files", "cause"), MISTAKES, ids=[cause for _, cause in MISTAKES])
def test_a_mistake_is_named_with_its_file_and_cause(tmp_path, files, cause):
    with pytest.raises(ReelcapError, match=cause):
        read_references(save(tmp_path, files))


def test_a_missing_last_sentence_keeps_its_place(tmp_path):
    save(tmp_path, {"val.txt": "a.jpg\nb.jpg\n\n", "val.en": "a dog\na cat\n", "val.zh": "狗\n\n"})
    clips = read_references(sorted(tmp_path.iterdir()))
    assert [(clip.captions, clip.pairs) for clip in clips] == [(both(DOG), [DOG]), ({"en": ["a cat"]}, [])]


@pytest.mark.skipif("REELCAP_DATA" not in os.environ, reason="REELCAP_DATA is not set")
@pytest.mark.parametrize(
    ("patterns", "splits", "pairs"),
    [
        (["flickr8k/Flickr*.txt", "flickr8k/*zhg*"], {"train": 6000, "val": 1000, "test": 1000}, 40_000),
        (["flickr8k/Flickr*.txt", "flickr8k/*zhc*"], {"train": 6000, "val": 1000, "test": 1000}, 0),
        (["flickr8k/*zhm*", "flickr8k/*Images.txt"], {"test": 1000}, 0),
        (["multi30k/*"], {"train": 29_000, "val": 1014, "test": 1000}, 31_014),
        (["vatex/*"], {"val": 2810}, 14_050),
        (["msvd/*.csv", "msvd/*.txt"], {"train": 1200, "val": 100, "test": 670}, 0),
    ],
)
@pytest.mark.slow
def test_published_files(patterns, splits, pairs):
    clips = read_references([path for pattern in patterns for path in Path(os.environ["REELCAP_DATA"]).glob(pattern)])
    assert Counter(clip.split for clip in clips) == splits
    assert sum(len(clip.pairs) for clip in clips) == pairs
