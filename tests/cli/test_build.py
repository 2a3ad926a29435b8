import json

from PIL import Image


def test_every_row_is_kept_or_listed_with_its_reason(tmp_path, cli):
    for name, colour in {"v0": "red", "v1": "blue", "v3": "green"}.items():
        Image.new("RGB", (9, 9), colour).save(tmp_path / f"{name}.png")
    (tmp_path / "v2.bmp").write_bytes(b"broken")
    rows = ["v0,a", "v0,b", "v1,c", "v2,d", "v2,e", "v9,f", "v3,"]
    (tmp_path / "a.csv").write_text("\n".join(["which,words", *rows]))
    command = "shards", "build", tmp_path / "a.csv", "--out", (out := tmp_path / "out"), "--encoder", "tiny"
    command += "--columns", "media=which,caption=words"
    printed = cli(*command)[1].out
    assert "7 rows read: 3 kept, 4 left out" in printed and f"{out}/left-out.jsonl" in printed
    counts = json.loads(cli(*command, "--json")[1].out)["rows"]
    assert (counts["read"], counts["kept"], counts["left_out"], sum(counts["reasons"].values())) == (7, 3, 4, 4)
    assert {"unusable media": 2, "missing media": 1}.items() < counts["reasons"].items()
    listed = [json.loads(line) for line in (out / counts["file"]).read_text().splitlines()]
    assert sorted(row["place"].rpartition(" ")[2] for row in listed) == ["5", "6", "7", "8"]


def test_annotations_without_a_caption_build_nothing(tmp_path, cli):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "a.png")
    (tmp_path / "a.jsonl").write_text('{"media": "a.png", "words": "a red card"}')
    status, _ = cli("shards", "build", tmp_path / "a.jsonl", "--out", tmp_path / "out", "--encoder", "tiny")
    assert "--columns" in str(status) and not (tmp_path / "out").exists()


def test_score_takes_the_same_columns(tmp_path, cli):
    (tmp_path / "a.csv").write_text("which,words\nv0,a red card\nv1,two dogs run\n")
    (tmp_path / "p.tsv").write_text("v0\ta red card\nv1\ttwo dogs run\n")
    options = "--columns", "media=which,caption=words", "--no-meteor", "--json"
    assert json.loads(cli("score", tmp_path / "p.tsv", tmp_path / "a.csv", *options)[1].out)["rouge_l"] == 100
