"""`reelcap compare` with real Ray and MLflow."""

import json
import statistics
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient

import reelcap
from reelcap.training.comparisons.variants import load_set, packaged_sets
from support import SHORT, run_command, train_here

SETTINGS = SHORT | {"xe.steps": 20, "xe.validate_every": 20, "scst.reward": {"cider": 1, "bleu4": 1}}
VARIANTS = {
    "plain": {"train": {"scst.steps": 0}},
    "plain+rl": None,
    "blind": {"train": None, "model": "plain+rl", "shuffle": True, "against": "plain+rl"},
}


def write_set(folder, **fields):
    fields = {"recipe": "nic-tiny", "settings": SETTINGS, "equal_steps": True, "variants": VARIANTS} | fields
    (folder / "set.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
    return folder / "set.yaml"


@pytest.fixture(scope="module")
def compared(feature_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    arguments = "compare", write_set(folder), "--data", feature_shards, "--out", folder / "out", "--no-meteor"
    return (
        folder / "out",
        arguments,
        json.loads(run_command(*arguments, "--seeds", 1, "--parallel", 2, "--json").stdout),
    )


def test_variants_are_children_of_one_run_and_take_equal_steps(compared):
    _, _, printed = compared
    client = MlflowClient(printed["mlflow_uri"])
    runs = {
        run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("reelcap").experiment_id])
    }
    assert runs.keys() == {"set", "plain seed 0", "plain+rl seed 0"}
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert "test-table.md" in [artifact.path for artifact in client.list_artifacts(printed["mlflow_run_id"])]
    for row in printed["rows"][:2]:
        child = runs[f"{row['name']} seed 0"]
        assert child.data.tags["mlflow.parentRunId"] == printed["mlflow_run_id"] == runs["set"].info.run_id
        assert child.data.metrics["final/test/cider"] == row["means"]["cider"]
        assert len(client.get_metric_history(child.info.run_id, "loss/total")) == 24


def test_rows_hold_what_evaluate_gives(compared, feature_shards):
    out, _, printed = compared
    models = (
        ("plain/seed-0/stages/xe", False),
        ("plain+rl/seed-0/stages/scst", False),
        ("plain+rl/seed-0/stages/scst", True),
    )
    ciders = [
        reelcap.evaluate(out / at, data=feature_shards, shuffle=blind, meteor=False).scores.cider
        for at, blind in models
    ]
    assert [row["means"]["cider"] for row in printed["rows"]] == pytest.approx(ciders)
    assert [row["against"] for row in printed["rows"]] == [None, "plain", "plain+rl"]
    assert [row["difference"] for row in printed["rows"][1:]] == pytest.approx(
        [ciders[1] - ciders[0], ciders[2] - ciders[1]]
    )


def test_finished_runs_are_skipped_and_more_seeds_give_a_spread(
    compared, cli, feature_shards, process_group, monkeypatch
):
    out, arguments, first = compared
    for name, changes in (("plain", {"scst.steps": 0, "xe.steps": 24}), ("plain+rl", {})):
        train_here(feature_shards, out / name / "seed-1", SETTINGS | changes | {"seed": 1}, recipe="nic-tiny")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    second = json.loads(cli(*arguments, "--seeds", 2, "--json")[1].out)
    assert second["mlflow_run_id"] == first["mlflow_run_id"]
    for before, row in zip(first["rows"], second["rows"], strict=True):
        assert row["scores"]["cider"][0] == before["means"]["cider"] != row["scores"]["cider"][1]
        assert row["spreads"]["cider"] == pytest.approx(statistics.stdev(row["scores"]["cider"]))
    row = second["rows"][1]
    assert row["interval"][0] <= row["difference"] <= row["interval"][1]
    line = cli(*arguments, "--seeds", 2)[1].out.splitlines()[3]
    assert f"{row['means']['cider']:.1f} ± " in line and f"{row['difference']:+.1f} (" in line
    assert "holds another run (xe.lr was" in cli(*arguments, "xe.lr=0.5")[0]


def test_a_meteor_that_failed_is_tried_again(feature_shards, process_group, tmp_path, fake_java):
    (tmp_path / "out" / "only").mkdir(parents=True)
    train_here(feature_shards, tmp_path / "out/only/seed-0", recipe="nic-tiny")
    chosen = write_set(tmp_path, settings=SHORT, variants={"only": None})
    failing = "sys.exit(1)"
    # As METEOR does: one line for SCORE, and for EVAL one for each sentence and one for the corpus.
    answering = """for line in sys.stdin:
    verb, *fields = line.split(" ||| ")
    for _ in range(1 if verb == "SCORE" else len(fields) + 1): print(0.25, flush=True)"""
    for script, meteor in ((failing, None), (answering, 25), (failing, 25)):
        fake_java(script)
        (row,) = reelcap.compare(chosen, data=feature_shards, out=tmp_path / "out", seeds=1).rows
        assert row.means.get("meteor") == meteor

    # Nor is a score kept that an earlier release found by other rules.
    saved = json.loads((file := tmp_path / "out/only/seed-0/outcome.json").read_bytes())
    del saved["question"]["rules"]
    saved["question"]["meteor"], saved["outcome"]["scores"]["cider"] = False, -1
    file.write_text(json.dumps(saved))
    (again,) = reelcap.compare(chosen, data=feature_shards, out=tmp_path / "out", seeds=1, meteor=False).rows
    assert again.means["cider"] == row.means["cider"]


def test_the_serial_route_is_a_row_and_a_translator_is_not(paired_shards, process_group, tmp_path):
    text_only = {"model.frames": "none", "xe.steps": 60, "scst.steps": 0}
    variants = {
        "english": {"train": {"data.lang": "en"}, "shown": False},
        "translator": {"recipe": "cta-tiny", "train": SHORT | text_only, "shown": False},
        "serial": {"model": "english", "translator": "translator"},
    }
    english, translator = (tmp_path / "out" / name / "seed-0" for name in ("english", "translator"))
    for folder, keys, recipe in ((english, {"data.lang": "en"}, "nic-tiny"), (translator, text_only, "cta-tiny")):
        folder.parent.mkdir(parents=True)
        train_here(paired_shards, folder, keys, recipe=recipe)
    options = {"data": paired_shards, "out": tmp_path / "out", "seeds": 1, "meteor": False}
    (row,) = reelcap.compare(write_set(tmp_path, settings=SHORT, variants=variants), **options).rows
    alone = reelcap.evaluate(english / "stages/scst", data=paired_shards, translator=translator / "model", meteor=False)
    assert row.means["rouge_l"] == alone.scores.rouge_l > 0 and row.signature == alone.scores.signature
    variants["translator"]["shown"] = True
    with pytest.raises(reelcap.ReelcapError, match="captioners or translators, not both"):
        reelcap.compare(write_set(tmp_path, settings=SHORT, variants=variants), **options)


@pytest.mark.parametrize("name", packaged_sets())
def test_packaged_sets_resolve_and_are_documented(name):
    chosen = load_set(name)
    recipes = [chosen.recipe_of(variant, {}) for variant in chosen.trained]
    assert len({recipe.model_dump_json() for recipe in recipes}) == len(recipes)
    if chosen.equal_steps:
        assert len({recipe.xe.steps + recipe.scst.steps for recipe in recipes}) == 1
    full = load_set(name, chosen.recipe.partition("-")[0])
    assert all(
        full.recipe_of(variant, {}).model.width >= 512 for variant in full.trained if not full.variants[variant].recipe
    )
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs" / "comparisons.md").read_text()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"variants": {}}, "needs a variant that is shown"),
        ({"variants": ["a"]}, "not a set of variants"),
        ({"variants": {"../a": None}}, "a name has letters"),
        ({"variants": {"a": {"xe.steps": 3}}}, "unknown key variants.a.xe.steps; use recipe, train"),
        ({"variants": {"a": {"train": {"xe.step": 3}}}}, "variant a: .*did you mean xe.steps"),
        ({"variants": {"a": None, "b": {"model": "c"}}}, "the model of b must be one of a"),
        ({"variants": {"a": None, "b": {"model": "a", "translator": "a"}}}, "text-only model"),
        ({"variants": {"a": {"train": {"seed": 7}}}}, "use --seeds"),
        ({"variants": {128: None}}, "put it in quotes"),
        ({"variants": {"a": {"train": {"data.glove": "none.txt", "data.tokenizer": "word"}}}}, "no such file"),
        ({"version": 2}, "upgrade reelcap"),
    ],
)
def test_a_bad_set_is_explained_before_anything_is_written(feature_shards, tmp_path, fields, message):
    with pytest.raises(reelcap.ReelcapError, match=message):
        reelcap.compare(write_set(tmp_path, **fields), data=feature_shards, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
