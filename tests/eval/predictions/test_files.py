import csv
import gzip
import json

import pytest

from reelcap.base.errors import ReelcapError
from reelcap.eval.predictions.files import Prediction, read_predictions, write_predictions

PAIRS = [("v1", '"a" café\u2028sign'), ("v2", "")]
ROWS = [{"image_id": key, "caption": caption} for key, caption in PAIRS]
FORMS = {
    "list": json.dumps(ROWS, indent=1),
    "wrapped": json.dumps({"images": [{"id": 1}], "predictions": ROWS, "scores": {"CIDEr": 1}}),
    "lines": "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    "table": 'v1\t"a" café\u2028sign\n\n\t\nv2\t\n',
    "spreadsheet": 'Image_ID\tCaption\t\n"v1"\t"""a"" café\u2028sign"\t\n v2 \t\t\n',
    "csv": 'id,caption\nv1,"""a"" café\u2028sign"\n,\nv2,\n',
    "headerless-csv": 'v1,"""a"" café\u2028sign"\nv2,',
    "titled-semicolons": 'Run 3;\n\nPrediction; Video ID\n"""a"" café\u2028sign"; v1\nPrediction; Video ID\n;v2',
    "named-columns": 'caption\tscore\tvideo_id\n"a" café\u2028sign\t0.5\tv1\n\t0.1\tv2',
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", ["run[1]*", "run.gz"])
def test_reads_every_form(tmp_path, form, windows, name):
    content = FORMS[form].replace("\n", "\r\n").encode("utf-8-sig") if windows else FORMS[form].encode()
    path = tmp_path / name
    path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read_predictions(path) == [Prediction(*pair) for pair in PAIRS]


@pytest.mark.parametrize("number", ["7", "7.0"])
def test_reads_a_lone_row_with_a_numeric_id(tmp_path, number):
    path = tmp_path / "one.jsonl"
    path.write_text(f'{{"image_id": {number}, "caption": "a"}}')
    assert read_predictions(path) == [Prediction("7", "a")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", None, "No such file"),
        ("empty", b"\n", "no predictions"),
        ("empty-list", b"[]", "no predictions"),
        ("latin", "v1\tcafé".encode("latin-1"), "not UTF-8"),
        ("wide", "v1\ta".encode("utf-16"), "not UTF-8"),
        ("plain.gz", b"v1\ta", "Not a gzipped file"),
        ("cut.gz", gzip.compress(b"v1\ta", mtime=0)[:-6], "ended before"),
        ("cut", b'[\n{"image_id": 1,', "line 2, column 16"),
        ("keyless", b'[{"image_id": 1, "caption": "a"}, {"image_id": 2}]', "prediction 2: expected"),
        ("mapping", b'{"v1": "a"}', '"image_id" and "caption"'),
        ("null", b'[{"image_id": 1, "caption": null}]', "must be a string, not null"),
        ("boolean", b'[{"image_id": true, "caption": "a"}]', "integer, not true"),
        ("two-lists", json.dumps({"greedy": ROWS, "beam": ROWS}).encode(), "'greedy', 'beam'"),
        ("commas", b"v1\ta\n\nv2,b", "line 3"),
        ("unquoted", b"id,caption\nv1,a dog, running", "line 2.*double quotes"),
        ("unclosed", b'id,caption\nv1,a\nv2,"a dog\nv3,b', "line 3: a quote is unclosed"),
        ("paired-quotes", b'media,caption\na.mp4,"a dog\nb.mp4,a nail of 3"', "line 2: .*runs on into the next row"),
        ("above", b"v1,a\nid,caption\nv2,b", "line 1: a full row stands above"),
        ("two-captions", b"id,caption,prediction\nv1,a,b", "two columns give the caption"),
        ("time", b"media,caption,start,end\nv1,a,soon,5", "line 2: a start or end is a number"),
        ("three-columns", b"v1\t0.9\ta dog", "line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_file_and_the_cause(tmp_path, name, content, cause):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ReelcapError, match=cause) as error:
        read_predictions(path)
    assert str(path) in str(error.value)


def test_writes_coco_results(tmp_path):
    plain, zipped = tmp_path / "new" / "out.json", tmp_path / "out.json.gz"
    write_predictions(plain, dict(PAIRS))
    write_predictions(zipped, dict(PAIRS))
    assert json.loads(plain.read_bytes()) == json.loads(gzip.decompress(zipped.read_bytes())) == ROWS
    with pytest.raises(ReelcapError, match="Cannot write"):
        write_predictions(tmp_path, {})


@pytest.mark.parametrize(
    "text",
    [
        "media,caption,start,end\nv1,a dog,1e-05,1.5E+02",
        "v1\t1e-05\t1.5e2\ta dog",
        '{"media": "v1", "caption": "a dog", "start": 0.00001, "end": 150}',
    ],
)
def test_a_time_may_have_an_exponent(tmp_path, text):
    (tmp_path / "p").write_text(text)
    assert read_predictions(tmp_path / "p") == [Prediction("v1", "a dog", 0.00001, 150)]


@pytest.mark.parametrize(("column", "caption"), [("media", 'a dog\nv3\tsays "woof"'), ("id", 'a dog\n\nsays "woof"')])
@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_cell_of_several_lines_is_one_caption(tmp_path, column, caption, delimiter):
    rows = [["v1", caption], ["v2", "a cat"]]
    with (tmp_path / "p").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([[column, "caption"], *rows])
    assert read_predictions(tmp_path / "p") == [Prediction(*row) for row in rows]
