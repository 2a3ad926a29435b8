import json
import shutil

import pytest
import torch

import reelcap
from reelcap.api.training import open_run
from reelcap.base.terminal import make_console
from reelcap.base.text.tokenizer import UNKNOWN, Tokenizer
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.synthetic.shapes import write_synthetic_set
from reelcap.inference.model_folder import Model
from reelcap.training.config.loading import load_recipe, packaged_recipes
from reelcap.training.run.model import trainable_model
from reelcap.training.run.planning import plan_run
from reelcap.training.run.stage_weights import load_stage_weights
from support import CPU, prepare, train_here


@pytest.fixture(scope="module")
def fifty(timm_encoder, tmp_path_factory):
    """Fifty clips with one caption each, in words that the other tests' models have not seen, and no split."""
    folder = tmp_path_factory.mktemp("fifty")
    for name, scene in write_synthetic_set(folder, {"own": 50}, seed=5).items():
        (folder / f"{name}.txt").write_text(f"Über {scene.colour} zebra")
    reelcap.build_shards(folder, out=folder / "shards", encoder=timm_encoder, frames=2)
    return folder / "shards"


def clip_counts(shards):
    return ShardFolder(shards).manifest.counts()


@pytest.mark.slow
def test_it_learns_new_words_from_fifty_clips(model_folder, fifty, tmp_path):
    before = {path.name: path.read_bytes() for path in model_folder.iterdir()}
    short = {"scst.steps": 0, "xe.steps": 100, "xe.validate_every": 50, "xe.batch_clips": 8, "xe.lr": 1e-3}
    train_here(fifty, tmp_path, short | {"start_from": str(model_folder)}, recipe="finetune")
    captions = reelcap.evaluate(tmp_path / "model", data=fifty, meteor=False).captions.values()
    assert [caption.split()[::2] for caption in captions] == [["über", "zebra"]] * clip_counts(fifty)["test"]
    assert before == {path.name: path.read_bytes() for path in model_folder.iterdir()}


@pytest.mark.parametrize("recipe", ["dcrl-tiny", "xlsnet-tiny", "nic-tiny", "cta-tiny"])
@pytest.mark.slow
def test_it_begins_where_the_model_ended(paired_shards, paired_clips, timm_encoder, process_group, tmp_path, recipe):
    train_here(
        paired_shards, tmp_path / "a", {"scst.steps": 0, "data.tokenizer": "word", "data.min_count": 1}, recipe=recipe
    )
    records = [json.loads(line) for line in (paired_clips / "captions.jsonl").read_text().splitlines()]
    records[0] |= {"captions": {"en": ["zebra"], "de": ["neu wort"]}, "pairs": [{"en": "zebra", "de": "neu wort"}]}
    (tmp_path / "a.json").write_text(json.dumps(records))
    options = {"media": paired_clips, "encoder": timm_encoder, "frames": 2, "grid": 2, "store": "frames"}
    reelcap.build_shards(tmp_path / "a.json", out=tmp_path / "frames", **options)
    run = prepare(tmp_path / "frames", tmp_path / "b", {"start_from": str(tmp_path / "a/model")}, "finetune")
    old, new = Model.load(tmp_path / "a/model", CPU), trainable_model(run)
    load_stage_weights(run, "xe", run.train_state(), new.policy)
    assert (new.card.model, new.card.lang) == (old.card.model, old.card.lang)
    assert new.card.processor.get("tags") == old.card.processor.get("tags")
    assert len(new.processor.tokenizer) > len(old.processor.tokenizer) and new.policy.encoder is not None
    for name, weight in old.policy.state_dict().items():
        assert torch.equal(new.policy.state_dict()[name][: len(weight)], weight), name


@pytest.mark.slow
def test_it_changes_language(model_folder, clips, timm_encoder, tmp_path):
    folder = shutil.copytree(clips, tmp_path / "clips")
    for clip in folder.glob("*.mp4"):
        clip.with_suffix(".txt").write_text("一只狗")
    reelcap.build_shards(folder, out=tmp_path / "shards", encoder=timm_encoder, frames=1, lang="zh")
    overrides = {
        "start_from": str(model_folder),
        "scst.steps": 0,
        "xe.steps": 40,
        "xe.validate_every": 40,
        "xe.lr": 3e-3,
    }
    train_here(tmp_path / "shards", tmp_path / "run", overrides, recipe="finetune")
    assert reelcap.caption(tmp_path / "run/model", clip) == ["一只狗"]


@pytest.mark.parametrize("unit", ["word", "subword", "character"])
def test_an_extended_tokenizer_keeps_its_numbers(unit):
    old = Tokenizer.train(["a dog runs", "a dog sits"], unit, min_count=1)
    new = old.extended(["a zébra runs"], 1)
    assert new.encode("a dog sits", 30) == old.encode("a dog sits", 30) and UNKNOWN in old.encode("zébra", 30)
    assert new.decode(new.encode("A zébra runs", 30)) == "a zébra runs"


@pytest.mark.parametrize("name", sorted(set(packaged_recipes()) - {"finetune"}))
@pytest.mark.slow
def test_every_recipe_takes_fifty_clips_or_says_why_not(fifty, language_models, tmp_path, capsys, name):
    recipe = load_recipe(name)
    if recipe.model.reads_prompts:
        with pytest.raises(reelcap.ReelcapError, match="as their --encoder"):
            plan_run(recipe, ShardFolder(fifty), tmp_path)
        return
    if recipe.translates or recipe.augment.is_on:
        with pytest.raises(reelcap.ReelcapError, match="no training pairs" if recipe.translates else "--store frames"):
            plan_run(recipe, ShardFolder(fifty), tmp_path)
        return
    overrides = {f"model.{key}": 16 for key in recipe.model.model_fields_set if key.endswith("width")}
    if getattr(recipe.model, "text_encoder", None):
        with pytest.raises(reelcap.ReelcapError, match=r"model\.text_encoder=null"):
            plan_run(recipe, ShardFolder(fifty), tmp_path)
        overrides["model.text_encoder"] = None
    narrow = load_recipe(name, overrides)
    with open_run(plan_run(narrow, ShardFolder(fifty), tmp_path), ShardFolder(fifty), make_console()):
        said = capsys.readouterr().err
    counts = clip_counts(fifty)
    assert f"{counts['val']} validation clips are too few for CIDEr" in said
    assert "train finetune --from MODEL" in said or name == "vlm-tiny"  # it takes only 120 passes
    assert (f"{counts['train']} training clips are too few for CIDEr" in said) == bool(recipe.scst.steps)
