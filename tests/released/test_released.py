"""What an earlier release stored still opens, resumes and captions as it did. make.py wrote the synthetic files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import reelcap
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.comparisons.data import ComparisonData
from reelcap.training.comparisons.runs import plan_runs
from reelcap.training.comparisons.variants import VariantSet
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run
from reelcap.training.run.record import RunRecord
from reelcap.training.run.resuming import _differs_by_revision
from reelcap.training.run.trainer import Trainer
from reelcap.training.tracking.events import StepEvent
from support import CPU, InlineScorer

STORED = Path(__file__).parent / "format-1"
# Format 1 listed these groups of keys in every model's recipe.
OWNERS = {"detector": "xlsnet", "resampler": "vlm", "language": "vlm"}
EXPECTED = json.loads((STORED / "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["fingerprints"])
def test_shards_verify_and_keep_their_fingerprint(name):
    assert reelcap.verify_shards(STORED / name).fingerprint == EXPECTED["fingerprints"][name]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_stopped_run_resumes_with_the_same_command_and_the_same_losses(name, process_group, tmp_path):
    case, events = EXPECTED["runs"][name], []
    shards, out = ShardFolder(STORED / case["shards"]), shutil.copytree(STORED / "stopped" / name, tmp_path / name)
    for _ in range(2):  # the second time, it reads the record that the first has written
        run = plan_run(load_recipe(case["recipe"], case["overrides"]), shards, out)
        prepare_folder(run, shards)
    assert run.train_state().step == case["stop"]
    Trainer(run, CPU, InlineScorer(run.rewards()), events.append).train()
    losses = [event.metrics["loss/total"] for event in events if isinstance(event, StepEvent)]
    assert losses == pytest.approx(case["losses"], rel=1e-3, abs=1e-5)


def test_a_comparison_that_has_begun_does_not_mix_its_recipe_with_the_revised_one(tmp_path):
    case = EXPECTED["runs"]["tags"]
    shutil.copytree(STORED / "stopped/tags", tmp_path / "only/seed-0")
    chosen = VariantSet(recipe=case["recipe"], settings=case["overrides"], variants={"only": {}})
    data = ComparisonData.of_split(ShardFolder(STORED / case["shards"]), "test")
    begun, new = (run.recipe for run in plan_runs(chosen, data, tmp_path, 2, {}).values())
    assert (new.model, new.stages()) == (begun.model, begun.stages()) and new.model != chosen.recipe_of(
        "only", {}
    ).model


@pytest.mark.parametrize("name", EXPECTED["captions"])
def test_a_model_folder_captions_as_it_did(name):
    captions = EXPECTED["captions"][name]
    assert reelcap.caption(STORED / "models" / name, [STORED / file for file in captions]) == list(captions.values())


def test_a_damaged_field_of_the_processor_is_named(tmp_path):
    card = shutil.copytree(STORED / "models/frames", tmp_path / "model") / "config.json"
    card.write_text(json.dumps(json.loads(card.read_bytes()) | {"style": "florid"}))
    with pytest.raises(reelcap.ReelcapError, match="damaged model card: check its style"):
        reelcap.CaptionModel(card.parent)


@pytest.mark.slow
def test_a_logged_mlflow_model_captions_as_its_folder_did():
    from mlflow import pyfunc

    captions = EXPECTED["captions"]["frames"]
    model = pyfunc.load_model(str(STORED / "logged-model"))
    assert model.predict([str(STORED / file) for file in captions]) == list(captions.values())


@pytest.mark.parametrize("name", ["cta-small", "dcrl-small", "nic-small", "pooled-tiny", "vlm-small", "xlsnet-small"])
def test_a_resolved_recipe_loads_with_its_values(name):
    file = STORED / "recipes" / f"{name}.yaml"
    loaded = load_recipe(str(file)).model_dump(mode="json")
    for group, stored in yaml.safe_load(file.read_text()).items():
        if group in OWNERS and OWNERS[group] != loaded["model"]["name"]:
            assert group not in loaded
            continue
        kept = {key: loaded[group][key] for key in stored} if isinstance(stored, dict) else loaded[group]
        assert kept == stored, group


def test_a_model_folder_translates_as_it_did():
    translations = EXPECTED["translations"]
    assert reelcap.translate(STORED / "models" / "translator", list(translations)) == list(translations.values())


@pytest.mark.parametrize("name", ["best", "best-small"])
def test_a_begun_run_of_a_revised_recipe_is_recognised(name):
    released = load_recipe(str(Path(reelcap.__file__).parent / f"recipes/format-1/{name}.yaml"))
    assert released.scst.reward == released.keep_by == "cider" and not released.decode.skip_broken
    assert _differs_by_revision(RunRecord(recipe=released, data_fingerprint=""), load_recipe(name))
