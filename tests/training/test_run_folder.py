import pytest

import reelcap
from reelcap import ReelcapError
from reelcap.api.training import open_run
from reelcap.base.files import exclusive
from reelcap.base.terminal import make_console
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.training.run.model import trainable_model
from reelcap.training.run.stage_weights import load_stage_weights
from support import SHORT, plan, prepare, train_here


def test_a_trained_run_refuses_changes_that_matter_and_names_them(
    frame_shards, feature_shards, process_group, tmp_path
):
    train_here(frame_shards, tmp_path)
    with pytest.raises(ReelcapError, match=r"seed was 0, now 7; xe.lr was .*, now 0.5"):
        prepare(frame_shards, tmp_path, {"seed": 7, "xe.lr": 0.5})
    with pytest.raises(ReelcapError, match="the shards differ"):
        prepare(feature_shards, tmp_path)
    assert prepare(frame_shards, tmp_path, {"cluster.workers": 2, "checkpoint.every": 1}).train_state().step == 10


def test_a_run_that_never_took_a_step_may_change(frame_shards, tmp_path):
    prepare(frame_shards, tmp_path)
    run = prepare(frame_shards, tmp_path, {"model.width": 24})
    policy = trainable_model(run).policy
    load_stage_weights(run, "xe", run.train_state(), policy)
    assert policy.captioner.words.embedding.shape[1] == 24


def test_someone_elses_files_are_not_overwritten(frame_shards, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(ReelcapError, match="already holds model"):
        prepare(frame_shards, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_two_commands_cannot_write_one_folder(tmp_path):
    with exclusive(tmp_path), pytest.raises(ReelcapError, match="another reelcap command"), exclusive(tmp_path):
        pass


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.lang": "de"}, "no training captions in de: set data.lang to en"),
        ({"encoder.tune": "lora"}, "--store frames"),
        ({"augment.flip": True}, "--store frames"),
    ],
)
def test_a_recipe_that_does_not_fit_the_data_is_refused(feature_shards, tmp_path, overrides, message):
    with pytest.raises(ReelcapError, match=message):
        prepare(feature_shards, tmp_path, overrides)


def test_a_vocabulary_that_misses_most_words_is_refused(clips, tmp_path):
    rows = [f"synthetic-train-{number:04d}.mp4,w{number} the x{number},train" for number in range(8)]
    (tmp_path / "a.csv").write_text("\n".join(["media,caption,split", *rows]))
    reelcap.build_shards(tmp_path / "a.csv", media=clips, out=tmp_path / "shards", encoder="tiny", frames=1)
    with pytest.raises(ReelcapError, match=r"% of the training text .* data.tokenizer=subword"):
        reelcap.train(
            "dcrl-small", data=tmp_path / "shards", out=tmp_path / "run", overrides=SHORT | {"data.min_count": 4}
        )


@pytest.mark.parametrize(("max_tokens", "warned"), [(5, True), (None, False)])
def test_cutting_many_captions_is_a_warning(feature_shards, tmp_path, capsys, max_tokens, warned):
    run = plan(feature_shards, tmp_path, {"data.max_tokens": max_tokens}, "dcrl-tiny")
    with open_run(run, ShardFolder(feature_shards), make_console()):
        assert ("training sentences are cut short at 5 tokens" in capsys.readouterr().err) == warned
