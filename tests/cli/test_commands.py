import json
import os
import socket

import pytest

import reelcap
from reelcap.datasets.shards.reader import ShardFolder
from support import run_command

SCORES = {"cider", "bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "meteor", "signature"}
SCORES |= {"distinct", "commonest", "length", "mid_phrase", "broken", "repetition"}
SCORES |= {"stock_phrase", "stock_phrase_share", "stock_phrase_reference_share"}


@pytest.mark.slow
def test_evaluate_score_and_caption_agree(cli, model_folder, feature_shards, clips, tmp_path):
    written = tmp_path / "predictions.json"
    options = "--json", "--no-meteor"
    status, evaluated = cli("evaluate", model_folder, "--data", feature_shards, "--predictions", written, *options)
    assert status == 0 and json.loads(evaluated.out).keys() == SCORES and json.loads(evaluated.out)["cider"] > 0
    assert cli("score", written, clips / "captions.jsonl", *options)[1].out == evaluated.out

    stored = {str(clips / f"{row['image_id']}.mp4"): row["caption"] for row in json.loads(written.read_text())}
    captioned = json.loads(cli("caption", model_folder, *stored, "--json")[1].out)
    assert len(captioned) == 6 and [(row["media"], row["caption"]) for row in captioned] == list(stored.items())


@pytest.mark.slow
def test_without_java_meteor_is_null_with_one_line(clips, tmp_path):
    (tmp_path / "p.tsv").write_text("synthetic-val-0000\ta square\nsynthetic-val-0001\ta red circle\n")
    arguments = "score", tmp_path / "p.tsv", clips / "captions.jsonl", "--subset", "--json"
    result = run_command(*arguments, env=os.environ | {"PATH": str(tmp_path)})
    assert json.loads(result.stdout)["meteor"] is None
    (line,) = result.stderr.splitlines()
    assert "METEOR" in line and "Java" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("caption {model} {tmp}/none.mp4", "none.mp4: file not found"),
        ("caption {model} {features}/manifest.json", "no column names a file"),
        ("caption {model} {clips} --shots --window 2", "choose one"),
        ("caption {model} {clips} --shots --max-shot 1.5", "at least twice"),
        ("caption {model} {clips} --min-shot 2", "go with --shots"),
        ("caption {model} {clips} --workers 0", "--workers is at least"),
        ("caption {model} {clips} --format parquet", "name a file with --out"),
        ("caption {model} {features}/previews --format srt", "it holds no"),
        ("report {model}", "give --data with a model"),
        ("caption {tmp}/none {clips}/synthetic-val-0000.mp4", "none is not a model folder"),
        ("caption {model}/.. {clips}/synthetic-val-0000.mp4", "is a run's folder"),
        ("caption {model} {clips}/synthetic-val-0000.mp4 --beam 0", "--beam is between"),
        ("evaluate {model} --data {frames}", "needs shards built with --encoder test_resnet"),
        ("evaluate {model} --data {features} --split tset", "unknown split"),
        ("evaluate {model} --data {clips}", "has no manifest.json"),
        ("evaluate {model} --data {features} --predictions {tmp}/no/p.json", "a folder that exists"),
        ("train dcrl-smal --data {features} --out {tmp}/run", "dcrl-small"),
        ("train dcrl-tiny --data {features} --out {tmp}/run xe.step=1", "did you mean xe.steps"),
        ("train dcrl-tiny --data {features} --out {tmp}/run data.lang=zh", "set data.lang to en"),
        ("train dcrl-tiny --data {features} --out {clips}/captions.jsonl", "is a file"),
        ("score {tmp}/none.json {clips}/captions.jsonl", "none.json"),
        ("shards build {clips}/captions.jsonl --media {tmp} --out {tmp}/s", "check --media"),
        ("shards build {clips}/captions.jsonl --media {clips} --out {tmp}/s --encoder resnet5O", "resnet50"),
        ("shards verify {tmp}", "has no manifest.json"),
        ("shards inspect {model}", "has no manifest.json"),
        ("shards inspect {features} --sheet {clips}/synthetic-val-0000.mp4", "would be lost"),
        ("shards build {clips} --out {tmp}/s", "has no captions: it needs"),
        ("shards build {features} --out {tmp}/s", "already is a shard folder"),
        ("shards build {tmp}/captions.xlsx --out {tmp}/s", "captions.xlsx: file not found"),
        ("shards build {clips}/captions.jsonl --features {tmp}/none --out {tmp}/s", "does not exist"),
        ("shards build {clips}/captions.jsonl --features {clips} --out {tmp}/s", "has features for none"),
        ("shards build {clips}/captions.jsonl --features {clips} --encoder tiny --out {tmp}/s", "leave out"),
        ("shards build {clips}/captions.jsonl --out {tmp}/s --encoder resnet18", "cannot get the weights"),
        ("evaluate {model} --data {features} --predictions {clips}/captions.jsonl", "would be lost"),
        ("caption {model} {tmp}", "it holds no"),
        ("caption {model} {clips} --format srt", "one video"),
        ("caption {model} {clips} --format xml", "--format is one of"),
        ("caption {model} {clips} --window 0", "--window is at least"),
        ("caption {model} {clips} --out {clips}/captions.jsonl", "would be lost"),
        ("caption {model} {clips} --out {tmp}/a.xlsx", "--format is one of"),
        ("caption {model} {clips} --best 2 --format csv", "no room for --best"),
        ("report {model} --data {frames} --out {tmp}/r.html", "needs shards built with"),
        ("report {model} --data {features} --out {clips}/captions.jsonl", "would be lost"),
        ("report {model} --data {features} --data {features} --out {tmp}/r.html", "one for each"),
        ("report {model} --data {features} --split tset --out {tmp}/r.html", "unknown split"),
        ("train finetune --data {features} --out {tmp}/run", "give a trained model with --from"),
        ("train finetune --from {tmp}/none --data {features} --out {tmp}/run", "is not a model folder"),
        ("train finetune --from {model}/.. --data {features} --out {tmp}/run", "is a run's folder"),
        ("train finetune --from {model} --data {frames} --out {tmp}/run", "needs shards built with --encoder test_"),
        ("train nic-tiny --from {model} --data {features} --out {tmp}/run", "is a dcrl model"),
        ("train dcrl-small --from {model} --data {features} --out {tmp}/run", "use the recipe finetune"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named(cli, model_folder, feature_shards, frame_shards, clips, tmp_path, arguments, message):
    places = {"model": model_folder, "features": feature_shards, "frames": frame_shards, "clips": clips}
    status, printed = cli(*(word.format(**places, tmp=tmp_path) for word in arguments.split()))
    assert status.startswith("error: ") and message in status and not printed.out
    assert list(tmp_path.iterdir()) == []


def test_every_public_name_imports():
    assert [getattr(reelcap, name).__name__ for name in reelcap.__all__] == reelcap.__all__


def test_score_takes_predictions_for_a_split_that_was_dealt(clips, tmp_path):
    rows = [f"synthetic-train-{number:04d}.mp4,shape {number} moves on" for number in range(20)]
    (tmp_path / "a.csv").write_text("\n".join(["media,caption", *rows]))
    reelcap.build_shards(tmp_path / "a.csv", media=clips, out=tmp_path / "shards", encoder="tiny", frames=1)
    lines = [f"{clip}\t{own[0]}" for clip, own in ShardFolder(tmp_path / "shards").captions("train", "en").items()]
    (tmp_path / "p.tsv").write_text("\n".join(lines))
    assert reelcap.score(tmp_path / "p.tsv", tmp_path / "a.csv", meteor=False).rouge_l == pytest.approx(100)
    (tmp_path / "p.tsv").write_text(lines[0])
    with pytest.raises(reelcap.ReelcapError, match="no prediction"):
        reelcap.score(tmp_path / "p.tsv", tmp_path / "a.csv", meteor=False)


@pytest.mark.slow
def test_a_dry_run_prints_the_recipe_and_the_plan_and_writes_nothing(cli, frame_shards, tmp_path):
    line = "train", "dcrl-tiny", "--data", frame_shards, "--out", tmp_path / "run", "--dry-run"
    status, printed = cli(*line, "xe.steps=7", "cluster.workers=[1,2]", "cluster.device=cpu", "cluster.threads=1")
    assert status == 0 and list(tmp_path.iterdir()) == []
    assert "# training: 1 to 2 workers with 1 CPU\n" in printed.out and "# steps: 7 xe, 150 scst" in printed.out
    (tmp_path / "resolved.yaml").write_text(printed.out)
    assert cli("train", tmp_path / "resolved.yaml", *line[2:])[1].out == printed.out
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "change mlflow.uri" in cli(*line, f"mlflow.uri=http://127.0.0.1:{deaf.getsockname()[1]}")[0]


def test_score_takes_the_same_columns(tmp_path, cli):
    (tmp_path / "a.csv").write_text("which,words\nv0,a red card\nv1,two dogs run\n")
    (tmp_path / "p.tsv").write_text("v0\ta red card\nv1\ttwo dogs run\n")
    options = "--columns", "media=which,caption=words", "--no-meteor", "--json"
    assert json.loads(cli("score", tmp_path / "p.tsv", tmp_path / "a.csv", *options)[1].out)["rouge_l"] == 100
