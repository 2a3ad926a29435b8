import re

import pytest

from reelcap import ReelcapError
from reelcap.training.config.loading import load_recipe, packaged_recipes, parse_overrides
from reelcap.training.config.recipe import PartConfig, Recipe


@pytest.mark.parametrize("name", sorted(set(packaged_recipes()) - {"finetune"}))
def test_packaged_recipes_load_and_come_back_from_their_own_dump(name):
    recipe = load_recipe(name)
    assert Recipe.model_validate(recipe.model_dump(mode="json")) == recipe


def test_a_model_brings_its_own_groups_of_keys():
    assert load_recipe("xlsnet-tiny", {"detector.lr": 0.5}).flat()["detector.lr"] == 0.5
    assert list(load_recipe("xlsnet-tiny").stages()) == ["detector", "xe"]
    assert list(load_recipe("xlsnet-tiny", {"model.semantics": "none"}).stages()) == ["xe"]
    assert load_recipe("vlm-tiny", {"language.rank": 3}).part("language") == PartConfig(tune="lora", rank=3)
    assert load_recipe("nic", {"detector.steps": 3, "language.tune": "lora"}) == load_recipe("nic")
    for key, message in {"detector.step": "did you mean detector.steps", "detector.steps": "cannot be 0"}.items():
        with pytest.raises(ReelcapError, match=message):
            load_recipe("xlsnet-tiny", {key: 0})


def test_an_empty_group_leaves_a_models_own_keys_as_they_were():
    given = {"language.tune": "whole", "language.rank": 3}
    assert load_recipe("vlm-tiny", given, {"language": None}).part("language") == PartConfig(tune="whole", rank=3)
    assert load_recipe("xlsnet-tiny", {"detector.steps": 7}, {"detector": None}).stages()["detector"].steps == 7


def test_another_models_part_may_be_given_some_of_its_defaults():
    assert load_recipe("nic", {"resampler.tune": "whole", "language.rank": 16}) == load_recipe("nic")


@pytest.mark.parametrize("mistake", [{"model.name": "xlsnt"}, {"model": "nic"}])
def test_a_mistake_in_the_model_is_not_blamed_on_its_groups(mistake):
    with pytest.raises(ReelcapError, match=r"model.*; xe.steps=many: it should be a valid integer[^;]*$") as raised:
        load_recipe("xlsnet-tiny", mistake, {"detector.steps": 3, "xe.steps": "many"})
    assert "detector" not in str(raised.value)


def test_overrides_are_typed():
    arguments = ["cluster.workers=[1,2]", "xe.lr=1e-4", "model.dropout=0", "mlflow.uri=sqlite:///a b=c.db", "seed=3"]
    recipe = load_recipe("dcrl-small", parse_overrides(arguments))
    assert (recipe.cluster.workers, recipe.xe.lr, recipe.model.dropout, recipe.seed) == ((1, 2), 1e-4, 0, 3)
    assert recipe.mlflow.uri == "sqlite:///a b=c.db"
    assert recipe.xe.steps == load_recipe("dcrl-small").xe.steps


def test_a_reward_is_replaced_whole_or_changed_by_one_weight():
    mix = {"scst": {"reward": {"cider": 1, "bleu4": 2}}}
    assert load_recipe("nic", mix, {"scst.reward": {"rouge_l": 3}}).scst.reward_weights == {"rouge_l": 3}
    assert load_recipe("nic", {"scst.reward.cider": 1, "scst.reward.bleu4": 2}).scst.reward == mix["scst"]["reward"]
    assert set(load_recipe("nic", {"scst.reward": "overall"}).scst.reward_weights.values()) == {0.25}


def test_a_file_may_nest_or_dot_its_keys_and_come_from_windows(tmp_path):
    (tmp_path / "r.yaml").write_bytes(
        b"\xef\xbb\xbfmodel:\r\n  name: dcrl\r\n\r\nmodel.width: 8\r\nxe: {lr: 1e-2}\r\nscst:\r\n"
    )
    recipe = load_recipe(str(tmp_path / "r.yaml"))
    assert (recipe.model.width, recipe.xe.lr) == (8, 0.01)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("xe.step=3", "unknown key xe.step; did you mean xe.steps"),
        ("model.drop_out=0", "did you mean model.dropout"),
        ("workers=2", "did you mean cluster.workers"),
        ("custer.workers=2", "unknown key custer.workers; did you mean cluster.workers"),
        ("model.name=gpt", "no model named gpt"),
        ("model=dcrl", "model is a group of keys"),
        ("xe.steps=many", "xe.steps=many: it should be a valid integer"),
        ("seed=", "seed=None"),
        ("xe.lr=.nan", "xe.lr=nan"),
        ("cluster.workers=0", "cluster.workers is a positive number"),
        ("cluster.workers=[2,1]", "fewest, most"),
        ("cluster.workers=99", "too few for 99 workers"),
        ("scst.samples=1", "at least 2"),
        ("scst.reward=spice", "scst.reward is one of bleu4"),
        ("scst.reward={cider: 1, bleu: 1}", "scst.reward is one of"),
        ("scst.reward={cider: 1, bleu4: -1}", "positive weights"),
        ("scst.reward=[cider]", "a number for each metric"),
        ("data.tokenizer=subword data.glove=a.txt", "needs data.tokenizer=word"),
        ("language.rank=2", "dcrl has no language part"),
        ("own_parts.language.tune=whole", "unknown key own_parts"),
        ("version=2", "upgrade reelcap"),
        ("xe.steps", "is not KEY=VALUE"),
        ("xe.steps=[", "not valid YAML"),
    ],
)
def test_a_bad_override_is_explained(argument, message):
    with pytest.raises(ReelcapError, match=message):
        load_recipe("dcrl-small", parse_overrides(re.split(r" (?=\S+=)", argument)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "is not a recipe"),
        (b"seed: 1", "names no model"),
        (b"seed: 1\nseed: 2", "line 2: not valid YAML: seed appears twice"),
        (b"xe.steps: 5\nxe: {steps: 9}", "xe.steps appears twice"),
        (b"xe:\n\tsteps: 1", "line 2"),
        (b"seed: \xff", "not valid YAML"),
        (b"model: {name: dcrl}\nxe: {steps: 0}", "nothing to train"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "r.yaml").write_bytes(text)
    with pytest.raises(ReelcapError, match=f"r.yaml.*{message}"):
        load_recipe(str(tmp_path / "r.yaml"))
