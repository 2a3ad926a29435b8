"""Rewards and validation scores from pretrained models, against `evaluate --media` and transformers' own path."""

import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from scipy.spatial.distance import cosine as cosine_distance
from torch.nn import functional as F

import reelcap
from group_worker import train_together
from reelcap import ReelcapError
from reelcap.datasets.shards.previews import preview_frames
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.card import ModelCard
from reelcap.models.judges.language import FluencyModel
from reelcap.models.judges.matching import Matcher
from reelcap.training.tracking.events import StepEvent
from support import plan, prepare, train_here

pytestmark = pytest.mark.usefixtures("siglip", "language_models", "process_group")
JUDGED = ["clip_score", "ref_clip_score", "self_retrieval", "fluency"]
MIX = {"scst.reward": dict.fromkeys(["cider", *JUDGED], 1), "xe.steps": 30, "xe.validate_every": 30}


@torch.no_grad()
def pictures_by_transformers(name, shards):
    model, processor = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoImageProcessor.from_pretrained(name),
    )
    found = {}
    for position in shards.positions("train"):
        sample = shards.read(*position)
        frames = (
            list(sample.streams["frames"]) if "frames" in sample.streams else preview_frames(shards.preview(*position))
        )
        each = F.normalize(model.get_image_features(**processor(frames, return_tensors="pt")).pooler_output)
        found[sample.id] = F.normalize(each.mean(0), dim=0).numpy()
    return found


@pytest.mark.parametrize("data", ["frame_shards", "feature_shards"])
def test_the_rewards_follow_the_models(request, data, siglip, tmp_path):
    shards = ShardFolder(request.getfixturevalue(data))
    rewards = pickle.loads(pickle.dumps(prepare(shards.path, tmp_path, MIX, "nic-tiny").rewards()))
    pictures, references = pictures_by_transformers(siglip, shards), shards.captions("train", "en")
    ids, matcher = list(references)[::-4], Matcher(siglip)
    captions = ["a red circle moves", "the blue square"] * 3
    found = rewards(ids, captions, [True] * 6, [references[one] for one in ids])[:, 1:]
    for row, one, caption in zip(found, ids, captions, strict=True):
        written, *wanted = matcher.embed_texts([caption, *references[one]])
        match, cosine = 2.5 * max(0, written @ pictures[one] + 0.2), max(0, 1 - cosine_distance(written, sum(wanted)))
        rank = 1 + sum(written @ other > written @ pictures[one] + 1e-6 for other in pictures.values())
        loss = FluencyModel("distilbert/distilgpt2").losses([caption])[0]
        assert row == pytest.approx([match, 2 * match * cosine / (match + cosine), 1 / rank, 1 / (1 + loss)], abs=1e-4)
    assert found.all() and len(set(found[:, 2])) > 1
    # However the samples are divided among workers and actors.
    alone = [rewards([one], [text], [True], [references[one]])[0, 1:] for one, text in zip(ids, captions, strict=True)]
    np.testing.assert_allclose(alone, found, atol=1e-5)
    unfinished = rewards(ids[:3], ["a red circle", "a circle and a", ""], [False, True, True], [["a circle"]] * 3)
    assert not unfinished[:, 1:].any()


def test_each_picture_is_embedded_once_unless_the_table_is_damaged(
    feature_shards, siglip_shards, tmp_path, monkeypatch
):
    seen, embed = [], Matcher.embed_clips
    monkeypatch.setattr(Matcher, "embed_clips", lambda self, clips: seen.extend(clips) or embed(self, clips))
    prepare(siglip_shards, tmp_path / "stored", MIX, "nic-tiny")
    assert not seen
    for _ in range(2):
        prepare(feature_shards, tmp_path / "run", MIX, "nic-tiny")
        assert len(seen) == 23 + 5
    whole = (table := tmp_path / "run/statistics/pictures.bin").read_bytes()
    table.write_bytes(whole[:-4] + bytes(4))
    prepare(feature_shards, tmp_path / "run", MIX, "nic-tiny")
    assert table.read_bytes() == whole


@pytest.mark.slow
def test_two_workers_validate_as_evaluate_does_and_log_each_reward(siglip_shards, clips, tmp_path):
    run = prepare(siglip_shards, tmp_path, MIX, "nic-tiny")
    train_together(2, [(tmp_path, siglip_shards, "nic-tiny", MIX, None)])
    validated = ModelCard.load(run.model_folder("scst")).validated.scores
    options = {"split": "val", "media": clips, "fluency": True, "meteor": False}
    expected = reelcap.evaluate(run.model_folder("scst"), data=siglip_shards, **options).scores
    assert validated["perplexity"] == pytest.approx(expected.perplexity, rel=1e-4)
    for name in ("clip_score", "ref_clip_score"):  # the shards hold three frames, and evaluate takes four
        assert validated[name] == pytest.approx(getattr(expected, name), rel=0.02)
    assert 0 <= validated["self_retrieval"] <= 1
    last = [event.metrics for event in run.journal.until(99) if isinstance(event, StepEvent)][-1]
    assert all(last[f"reward/{name}"] > 0 for name in JUDGED)


@pytest.mark.slow
def test_a_resumed_run_gets_the_same_rewards(feature_shards, tmp_path):
    overrides = MIX | {"checkpoint.every": 1}

    def rewards(out, watch=lambda event: None):
        events = train_here(feature_shards, out, overrides, watch, recipe="nic-tiny")
        steps = [event.metrics for event in events if isinstance(event, StepEvent) and event.stage == "scst"]
        return [{name: value for name, value in step.items() if name.startswith("reward/")} for step in steps]

    def interrupt(event):
        if isinstance(event, StepEvent) and event.step == 33:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rewards(tmp_path / "cut", interrupt)
    shutil.rmtree(tmp_path / "cut" / "statistics")
    resumed = rewards(tmp_path / "cut")
    assert len(resumed) >= 2 and resumed == rewards(tmp_path / "whole")[-len(resumed) :]


def test_a_score_can_be_logged_without_being_a_reward(feature_shards, tmp_path):
    overrides = {"judges.scores": "clip_score", "xe.steps": 1, "scst.steps": 0}
    train_here(feature_shards, tmp_path, overrides, recipe="nic-tiny")
    scores = ModelCard.load(tmp_path / "model").validated.scores
    assert {"clip_score", "self_retrieval"} <= scores.keys() and not {"ref_clip_score", "perplexity"} & scores.keys()


def test_no_model_is_loaded_unless_it_is_asked_for(feature_shards, tmp_path, monkeypatch):
    for judge in (Matcher, FluencyModel):
        monkeypatch.delattr(judge, "__init__")
    train_here(feature_shards, tmp_path / "a", {"scst.reward": {"cider": 1, "grammar": 1}}, recipe="nic-tiny")
    prepare(feature_shards, tmp_path / "b", MIX | {"scst.steps": 0}, "nic-tiny")
    assert not list(tmp_path.glob("*/statistics/pictures.*"))


def test_mistakes_are_found_before_training(feature_shards, paired_shards, tmp_path):
    with pytest.raises(ReelcapError, match=r"knows only English: give judges\.clip_model a model that knows de"):
        plan(paired_shards, tmp_path, MIX | {"data.lang": "de"}, "nic-tiny")
    with pytest.raises(ReelcapError, match="cannot score fluency with"):
        prepare(feature_shards, tmp_path / "run", MIX | {"judges.fluency_model": str(tmp_path)}, "nic-tiny")


def test_imported_features_have_no_pictures(tmp_path):
    for number in range(4):
        np.save(tmp_path / f"v{number}.npy", np.random.default_rng(number).normal(size=(3, 8)))
    (tmp_path / "c.csv").write_text("media,caption,split\n" + "".join(f"v{n},a dog runs,train\n" for n in range(4)))
    reelcap.build_shards(tmp_path / "c.csv", features=tmp_path, out=tmp_path / "shards", frames=3)
    with pytest.raises(ReelcapError, match="holds no pictures to compare captions with"):
        plan(tmp_path / "shards", tmp_path / "run", MIX, "nic-tiny")
    assert plan(tmp_path / "shards", tmp_path / "run", {"scst.reward": "fluency"}, "nic-tiny").recipe.judged_rewards


def test_a_judges_folder_is_found_from_any_other(feature_shards, tmp_path, monkeypatch):
    (tmp_path / "judge").mkdir()
    monkeypatch.chdir(tmp_path)
    run = plan(feature_shards, tmp_path / "run", {"judges.clip_model": "judge"}, "nic-tiny")
    assert run.recipe.judges.clip_model == str(tmp_path / "judge")
