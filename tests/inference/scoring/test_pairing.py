"""`score` and `shards build` read what `caption` writes."""

import csv
import json
from dataclasses import replace

import pytest

import reelcap
from reelcap import Description, ReelcapError
from reelcap.datasets.annotations import read_references
from reelcap.eval.predictions.files import read_predictions
from reelcap.eval.scores import score_captions
from reelcap.inference.description import Candidate
from reelcap.inference.outputs.writer import choose_format, write_rows

CAPTIONS = ['=1+1, says a "sign"', "-5 °C & <i>snow</i> falls", "-5 °C & <i>snow</i> falls", "'=x' on a red door"]
REFERENCES = ["a sign says 1+1", "snow falls at -5 °C", "a cold dog in the snow", "a red door"]
EXPECTED = score_captions(
    dict(zip("abcd", CAPTIONS, strict=True)), {k: [r] for k, r in zip("abcd", REFERENCES, strict=True)}, meteor=False
)
FILES = ["[raw] 1.mp4", "a/1.mp4", "b/1.mp4", "=2.jpg"]
SPANS = [(0.0, 5.0), (5.0, 10.0), (10.0, 15.0), (15.0, 21.25)]
KINDS = ["txt", "tsv", "csv", "json", "jsonl"]


def write(file, descriptions):
    write_rows(choose_format(None, file.name), descriptions, file)
    return file


def references(folder, rows, header=("media", "caption", "start", "end")):
    with (folder / "references.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header[: len(rows[0])], *rows])
    return folder / "references.csv"


def windows(media="videos/film.mp4"):
    return [Description(media, caption, *span) for caption, span in zip(CAPTIONS, SPANS, strict=True)]


def score(predictions, against, **options):
    return reelcap.score(predictions, against, meteor=False, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("folder", ["", "/data/clips/"])
def test_whole_files_score_as_their_captions_do(tmp_path, kind, folder):
    written = write(tmp_path / f"p.{kind}", [Description(folder + a, b) for a, b in zip(FILES, CAPTIONS, strict=True)])
    assert [one.caption for one in read_predictions(written)] == CAPTIONS
    assert score(written, references(tmp_path, list(zip(FILES, REFERENCES, strict=True))[::-1])) == EXPECTED


@pytest.mark.parametrize("kind", [*KINDS, "srt", "vtt"])
@pytest.mark.parametrize("last_end", [21.25, None])
def test_windows_score_against_the_references_of_the_same_times(tmp_path, kind, last_end):
    rows = [["film.mp4", text, *span] for text, span in zip(REFERENCES, SPANS, strict=True)]
    rows[-1][-1] = last_end
    against = references(tmp_path, [*rows, ["other.mp4", "a cat", 0, 5]])
    assert score(write(tmp_path / f"film.{kind}", windows()), against, subset=True) == EXPECTED


@pytest.mark.parametrize("kind", ["txt", "json"])
@pytest.mark.parametrize("described", [windows(), [Description(*pair) for pair in zip(FILES, CAPTIONS, strict=True)]])
def test_of_several_candidates_the_first_is_the_prediction(tmp_path, kind, described):
    best = [
        replace(one, best=[Candidate(text, -0.5, [("a", 0.5)]) for text in (one.caption, "worse")]) for one in described
    ]
    expected = [(one.media, one.caption, one.start, one.end) for one in described]
    assert read_predictions(write(tmp_path / f"p.{kind}", best)) == expected


@pytest.mark.parametrize("kind", [*KINDS, "srt"])
def test_a_caption_of_several_lines_stays_one_prediction(tmp_path, kind):
    written = write(tmp_path / f"p.{kind}", [Description("a.mp4", "a dog\n\nruns\tfast", 0, 3)])
    assert score(written, references(tmp_path, [["a.mp4", "a dog runs fast"]])).rouge_l == pytest.approx(100)


@pytest.mark.parametrize("kind", ["tsv", "csv", "json", "jsonl"])
def test_windows_are_read_back_as_annotations(tmp_path, kind):
    clips = read_references([write(tmp_path / f"p.{kind}", windows())])
    read = [Description(clip.media, *clip.captions["en"], clip.start or 0, clip.end) for clip in clips]
    assert read == windows()


@pytest.mark.parametrize(
    ("given", "clips", "meant"),
    [
        ("msrvtt/video7.mp4", [{"id": "video7"}, {"id": "video17"}], 0),
        ("clips\\a\\1.MP4", [{"media": "1.mp4"}, {"media": "a/1.mp4"}], 1),
        ("1.mp4", [{"media": "a/1.mp4"}, {"media": "b/2.mp4"}], 0),
        ("x/a.png", [{"media": "a.jpg"}, {"media": "a.png"}], 1),
        ("converted/a.mp4", [{"media": "a.avi"}, {"media": "b.avi"}], 0),
        ("features/a.b.npy", [{"id": "a.b", "media": "1.mp4"}, {"id": "a", "media": "2.mp4"}], 0),
        ("cut/s2.mp4", [{"id": "s1", "media": "f.mp4", "end": 4}, {"id": "s2", "media": "f.mp4", "start": 4}], 1),
    ],
)
def test_a_path_finds_its_clip(tmp_path, given, clips, meant):
    rows = [clip | {"caption": "a dog" if at == meant else "snow"} for at, clip in enumerate(clips)]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    written = write(tmp_path / "p.jsonl", [Description(given, "a dog")])
    assert score(written, tmp_path / "r.jsonl", subset=True).rouge_l == pytest.approx(100)


def test_times_beside_an_id_change_nothing(tmp_path):
    (tmp_path / "p.csv").write_text("video_id,start,end,caption\nvideo7,137.5,149,a dog")
    against = references(tmp_path, [["video7", "a dog"]], header=("id", "caption"))
    assert score(tmp_path / "p.csv", against).rouge_l == pytest.approx(100)


@pytest.mark.parametrize(
    ("name", "described", "rows", "message"),
    [
        ("p.csv", [Description("1.mp4", "a")], [["a/1.mp4", "a"], ["b/1.mp4", "b"]], "ambiguous.*a/1.mp4.*b/1.mp4"),
        ("p.csv", [Description("a.npy", "a")], [["a.mp4", "a"], ["a.jpg", "b"]], "ambiguous"),
        ("p.csv", [Description("val/1.mp4", "a")], [["train/1.mp4", "a"]], "not in the references"),
        ("p.csv", [Description(f"{x}/1.mp4", "a") for x in "ab"], [["1.mp4", "a"]], "more than one prediction"),
        ("p.csv", windows(), [["film.mp4", "a"]], "without --window"),
        ("p.srt", windows(), [["film.mp4", "a"]], "without --window"),
        ("p.csv", windows(), [["film.mp4", "a", 0, 10], ["film.mp4", "b", 10, 21.25]], "from 0 s to 5 s"),
        ("p.csv", [Description("film.mp4", "a")], [["film.mp4", "a", 0, 5]], "of the whole file"),
        ("p.vtt", windows(), [["film.mp4", "a", 0, 5], ["other.mp4", "b", 0, 5]], "name the subtitles after"),
        ("p.csv", [Description("a.mp4", "a")], [["a.mp4", "a", "", ""], ["a.mp4", "b", "soon", ""]], "line 3"),
    ],
)
def test_what_is_ambiguous_or_does_not_fit_is_refused(tmp_path, name, described, rows, message):
    with pytest.raises(ReelcapError, match=message):
        score(write(tmp_path / name, described), references(tmp_path, rows), subset=True)
