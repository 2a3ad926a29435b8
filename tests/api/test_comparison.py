"""Sets of variants, and comparing runs that have finished already, which starts no Ray."""

import json
from xml.etree import ElementTree

import pytest
import yaml
from mlflow import MlflowClient

import reelcap
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.eval.scores import score_captions
from reelcap.training.comparisons.data import ComparisonData, plan_folds
from reelcap.training.comparisons.table import Comparison, ComparisonRow
from reelcap.training.comparisons.variants import load_set, packaged_sets
from support import SHORT, train_here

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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_folds_are_scored_as_one_set_and_drawn(feature_shards, process_group, tmp_path):
    shards, out, captions = ShardFolder(feature_shards), tmp_path / "out", {"xe": {}, "scst": {}}
    for fold, own in ComparisonData.of_folds(plan_folds(shards, 2, "test"), out).shards.items():
        (run := out / f"both/seed-0-fold-{fold}").mkdir(parents=True)
        train_here(own.path, run, SETTINGS | {"seed": fold}, recipe="nic-tiny")
        for stage, written in captions.items():
            written |= reelcap.evaluate(run / "stages" / stage, data=own.path, meteor=False).captions
    references = {clip.id: clip.captions["en"] for split in shards.manifest.splits for clip in shards.clips(split)}
    chosen = write_set(tmp_path, variants={"first": {"model": "both", "stage": "xe"}, "both": None})
    options = {"data": feature_shards, "out": out, "seeds": 1, "folds": 2, "meteor": False}
    comparison = reelcap.compare(chosen, **options)
    assert captions["xe"].keys() == references.keys() and "34 clips in 2 folds" in comparison.markdown()
    expected = [score_captions(written, references, meteor=False).cider for written in captions.values()]
    assert [row.means["cider"] for row in comparison.rows] == pytest.approx(expected)

    figure = out / "folds-differences.svg"
    texts = " ".join(ElementTree.parse(comparison.figure).getroot().itertext())
    assert "both \u2212 first" in texts and f"{comparison.rows[1].difference:+.1f} (" in texts
    assert figure.name in [
        one.path for one in MlflowClient(comparison.mlflow_uri).list_artifacts(comparison.mlflow_run_id)
    ]
    figure.write_text(edited := figure.read_text().replace("first", "my baseline"))
    assert reelcap.compare(chosen, **options).figure is None and figure.read_text() == edited


@pytest.mark.parametrize(
    ("intervals", "verdict"),
    [
        ([(-1, 1)], "Every difference is within noise."),
        ([(0.1, 1), (-2, -1)], "v0 is ahead of base; v1 is behind base."),
        ([(0, 1), (1, 2)], "v1 is ahead of base; every other difference is within noise."),
    ],
)
def test_the_verdict_names_the_intervals_that_leave_out_zero(intervals, verdict):
    rows = [ComparisonRow(f"v{at}", {}, {}, {}, 0, 0, "cider", "", "base", 0, one) for at, one in enumerate(intervals)]
    assert Comparison("test", rows, "", "", "", "").verdict() == verdict


@pytest.mark.parametrize("name", packaged_sets())
def test_packaged_sets_resolve(name):
    chosen = load_set(name)
    recipes = [chosen.recipe_of(variant, {}) for variant in chosen.trained]
    assert len({recipe.model_dump_json() for recipe in recipes}) == len(recipes)
    if chosen.equal_steps:
        assert len({recipe.xe.steps + recipe.scst.steps for recipe in recipes}) == 1
    full = load_set(name, chosen.recipe.partition("-")[0])
    assert all(
        full.recipe_of(variant, {}).model.width >= 512 for variant in full.trained if not full.variants[variant].recipe
    )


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
        ({"variants": {"a": {"stage": "scst", "train": {"scst.steps": 0}}}}, "stage scst, which has no steps"),
        ({"version": 2}, "upgrade reelcap"),
    ],
)
def test_a_bad_set_is_explained_before_anything_is_written(feature_shards, tmp_path, fields, message):
    with pytest.raises(reelcap.ReelcapError, match=message):
        reelcap.compare(write_set(tmp_path, **fields), data=feature_shards, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
