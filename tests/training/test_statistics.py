import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from reelcap.base.errors import ReelcapError
from reelcap.base.task import Task
from reelcap.base.text import texts
from reelcap.base.text.texts import Texts
from reelcap.datasets.examples import StoredExamples, first_clips, references_of
from reelcap.datasets.shards.build import save_tokenizers
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.writer import write_shard
from reelcap.eval.rewards import MetricRewards
from reelcap.models.captioner.coverage import Coverage
from reelcap.training.run.statistics import TrainingText, store_statistics
from support import plan

METRICS = {"bleu4": 1, "rouge_l": 1, "cider": 1}


def planned(data, out, recipe="dcrl-tiny"):
    run = plan(data, out, {"scst.reward": METRICS, "data.tokenizer": "word"}, recipe)
    run.write_statistics(ShardFolder(data), replace=True)
    return run


def assert_rewards_are_those_of_the_captions(run):
    references = ShardFolder(run.data).captions("train", "en")
    samples = list(references), [own[0] for own in references.values()][::-1], [True] * len(references)
    expected = MetricRewards(references, "en", list(METRICS))(*samples)
    np.testing.assert_array_equal(run.rewards()(*samples, list(references.values())), expected)
    assert expected.any(axis=0).all()


@pytest.mark.parametrize("damage", ["missing", "text.json", "rewards.json", "frequencies.bin"])
def test_statistics_that_are_missing_or_altered_are_counted_again(frame_shards, damage, tmp_path):
    data = shutil.copytree(frame_shards, tmp_path / "shards")
    for file in data.glob("captions/statistics.*"):
        if damage == "missing":
            file.unlink()
        elif file.name.endswith(damage):
            file.write_bytes(file.read_bytes().replace(b'"a"', b'"zz"').replace(b"\2\0\0\0", b"\3\0\0\0"))
            assert file.read_bytes() != (frame_shards / "captions" / file.name).read_bytes()
    stored, counted = planned(frame_shards, tmp_path), planned(data, tmp_path)
    assert (counted.card, counted.processor_files) == (stored.card, stored.processor_files)
    assert (tmp_path / "statistics").exists() == (damage != "text.json")
    assert_rewards_are_those_of_the_captions(counted)
    store_statistics(ShardFolder(data))
    for file in frame_shards.glob("captions/statistics.*"):
        assert (data / "captions" / file.name).read_bytes() == file.read_bytes()


def test_a_run_on_built_shards_reads_no_more_captions_than_its_sample(frame_shards, tmp_path, monkeypatch):
    whole, read, clips_in = planned(frame_shards, tmp_path, "xlsnet-tiny"), set(), ShardFolder.clips_in
    assert_rewards_are_those_of_the_captions(whole)
    monkeypatch.setattr(texts, "SAMPLE_SIZE", 5)
    monkeypatch.setattr("reelcap.eval.metrics.minimum_risk.MAX_CAPTIONS", 5)
    monkeypatch.setattr(ShardFolder, "clips_in", lambda self, shard: read.add(shard.name) or clips_in(self, shard))
    run = planned(frame_shards, tmp_path, "xlsnet-tiny")
    run.rewards()
    assert TrainingText(ShardFolder(frame_shards), run.card.task).counts.examples == 23
    assert read == {"train-00000"} and not (tmp_path / "statistics").exists()
    assert (run.processor_files, run.card.max_tokens) == (whole.processor_files, whole.card.max_tokens)
    assert run.card.processor["tags"] == whole.card.processor["tags"]


def test_statistics_of_other_captions_are_not_used(frame_shards, tmp_path):
    data = shutil.copytree(frame_shards, tmp_path / "shards")
    old, (first, *others) = ShardFolder(data), ShardFolder(data).shards("train")
    clips = [replace(clip, captions={"en": [*clip.captions["en"], "a zebra"]}) for clip in old.clips_in(first)]
    changed = write_shard(data, first.name, [(clip, old.members(first, at)) for at, clip in enumerate(clips)])
    save_tokenizers(data, old.manifest.visual, [changed, *others], {"en": old.tokenizer("en")}).save(data)
    run = planned(data, tmp_path)
    assert b"zebra" in run.processor_files["tokenizer.model"]
    assert_rewards_are_those_of_the_captions(run)


def test_a_table_that_changes_during_a_run_is_refused(frame_shards, tmp_path):
    rewards = planned(data := shutil.copytree(frame_shards, tmp_path / "shards"), tmp_path).rewards()
    (data / "captions/statistics.en.frequencies.bin").write_bytes(bytes(64))
    with pytest.raises(ReelcapError, match="has changed since the run began"):
        rewards([], [], [], [])


def test_an_actor_is_sent_no_captions_and_scores_without_torch(frame_shards, tmp_path):
    sent = pickle.dumps(planned(frame_shards, tmp_path).rewards())
    assert len(sent) < 2000
    code = (
        "import pickle, sys; text = 'a b c d'; rewards = pickle.load(sys.stdin.buffer);"
        "print(rewards(['x'], [text], [True], [[text]]).round(3).tolist(), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=sent) == b"[[1.0, 1.0, 10.0]] False\n"


def test_a_long_text_beyond_the_sample_still_sets_the_limit(monkeypatch):
    monkeypatch.setattr(texts, "SAMPLE_SIZE", 100)
    monkeypatch.setattr(texts, "LONGEST", 2)
    coverage = Coverage.of_lengths(len, Texts.of([*["x" * 10, "x" * 20] * 500, "x" * 90]))
    assert (coverage.full_limit, coverage.usual_limit) == (91, 41)
    assert coverage.check(20, "training")[0].startswith("about 501 of the 1001 training sentences are cut")


def test_examples_are_found_by_their_place_in_any_shard(frame_shards):
    shards = ShardFolder(frame_shards)
    examples, captions = StoredExamples(shards, shards.shards("train"), Task("english")), shards.captions("train", "en")
    assert list(references_of(examples).items()) == list(captions.items())
    assert [one.address for one in examples[5:22][3:]] == shards.positions("train")[8:22]
    assert first_clips(shards, Task("en"), 12) == list(examples[:12])
