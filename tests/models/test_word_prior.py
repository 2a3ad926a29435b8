"""`model.text_encoder`, on a tiny SigLIP with random weights."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import reelcap
from reelcap import ReelcapError
from reelcap.base.terminal import make_console
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.encoders.text_tower import check_text_tower, embed_words
from reelcap.models.layers.word_prior import WordPrior
from reelcap.training.config.loading import parse_overrides
from reelcap.training.config.recipe import ClusterConfig
from support import CPU, plan, prepare, train_here

pytestmark = pytest.mark.usefixtures("process_group")
BRIEF = {"model.width": 16, "scst.steps": 0, "decode.samples": 0, "data.min_count": 1}


@pytest.fixture(scope="module")
def trained(siglip_shards, process_group, tmp_path_factory):
    out = tmp_path_factory.mktemp("prior")
    train_here(siglip_shards, out, BRIEF, recipe="best-small")
    return out / "model"


@torch.no_grad()
def test_a_words_likeness_to_each_clip_follows_the_librarys_model(trained, siglip, siglip_shards):
    model, shards = Model.load(trained, CPU), ShardFolder(siglip_shards)
    frames = torch.tensor(np.stack([own.streams["appearance"] for own in shards.read_many(shards.positions("train"))]))
    memory = model.policy.encode(Visuals({"appearance": frames}, torch.ones(frames.shape[:2], dtype=torch.bool)))

    words = [model.processor.tokenizer.piece(token) for token in range(4, len(model.processor.tokenizer))]
    tokens = transformers.AutoTokenizer.from_pretrained(siglip)(
        words, padding="max_length", truncation=True, max_length=8
    )
    whole = transformers.SiglipModel.from_pretrained(siglip)
    texts = whole(torch.tensor(tokens.input_ids), torch.zeros(1, 3, 32, 32)).text_embeds
    products = frames.float().mean(1) @ texts.T
    variance, mean = torch.var_mean(products, 0, correction=0)
    expected = (products - mean) / (variance + 0.1 * variance.sum() / len(model.processor.tokenizer)).sqrt()
    torch.testing.assert_close(memory["likeness"][:, 4:], expected, atol=0.1, rtol=0)  # the tower may run in bf16
    assert not memory["likeness"][:, :4].any()


@torch.no_grad()
def test_each_clips_own_likeness_lifts_its_words(trained):
    captioner = Model.load(trained, CPU).policy.captioner
    captioner.prior.trust.weight.zero_()
    captioner.prior.trust.bias.fill_(0.5)
    memory = captioner.encode(Visuals({"features": torch.randn(2, 1, 16)}, torch.ones(2, 1, dtype=torch.bool)))
    clips = torch.tensor([1, 0, 1])

    def first_words(memory):
        return captioner.step(memory, captioner.start(memory, clips), torch.full((3,), 2))[0]

    plain = first_words(memory | {"likeness": 0 * memory["likeness"]})
    torch.testing.assert_close(first_words(memory), (plain + 0.5 * memory["likeness"][clips]).log_softmax(1))


def test_motion_is_left_out_and_a_single_clip_gives_no_prior():
    prior, clips = WordPrior(5, 6, 2), torch.randn(9, 6)
    prior.fit(torch.randn(5, 4), torch.ones(6), clips)
    assert prior.vectors[:, :4].all() and not prior.vectors[:, 4:].any()
    prior.fit(torch.randn(5, 4), torch.ones(6), clips[:1])
    assert not prior.vectors.any()


def test_captioning_resuming_and_fine_tuning_need_no_tower(
    trained, siglip, siglip_shards, clips, tmp_path, monkeypatch
):
    monkeypatch.setattr("reelcap.models.pooled.embed_words", None)
    assert reelcap.caption(trained, clips / "synthetic-test-0000.mp4")[0]
    assert prepare(siglip_shards, trained.parent, BRIEF, "best-small").train_state().step == 6

    text = (clips / "captions.jsonl").read_text().replace("circle", "disc")
    (tmp_path / "new.jsonl").write_text(text)
    reelcap.build_shards(tmp_path / "new.jsonl", media=clips, out=tmp_path / "new", encoder=siglip, frames=1)
    train_here(tmp_path / "new", tmp_path / "run", {"start_from": str(trained), "scst.steps": 0}, recipe="finetune")
    old, new = (Model.load(folder, CPU).policy.captioner.prior.vectors for folder in (trained, tmp_path / "run/model"))
    assert len(new) > len(old)
    torch.testing.assert_close(new, torch.cat([old, old.mean(0).expand(len(new) - len(old), -1)]))


def test_another_encoders_shards_are_refused_with_a_remedy_that_works(feature_shards, siglip_shards, tmp_path):
    with pytest.raises(ReelcapError, match=r"not test_resnet.*model\.text_encoder=null"):
        plan(feature_shards, tmp_path, BRIEF, "best-small")
    assert plan(feature_shards, tmp_path, BRIEF | parse_overrides(["model.text_encoder=null"]), "best-small")
    with pytest.raises(ReelcapError, match="is google/other, but the shards are from google/siglip"):
        plan(siglip_shards, tmp_path, BRIEF | {"model.text_encoder": "google/other"}, "best-small")


def test_a_folder_serves_only_if_it_holds_the_text_tower(siglip, clips, tmp_path):
    published, mine = snapshot_download(siglip, local_files_only=True), tmp_path / "mine"
    shutil.copytree(published, mine)
    transformers.SiglipVisionModel.from_pretrained(siglip).save_pretrained(mine)
    reelcap.build_shards(clips / "captions.jsonl", media=clips, out=tmp_path / "shards", encoder=str(mine), frames=1)
    arguments = tmp_path / "shards", tmp_path / "run", BRIEF | {"model.text_encoder": str(mine)}, "best-small"
    with pytest.raises(ReelcapError, match=r"text tower.*weights lack.*model\.text_encoder=null"):
        prepare(*arguments)
    shutil.copytree(published, mine, dirs_exist_ok=True)
    assert prepare(*arguments).train_state().step == 0


def test_a_tower_that_does_not_go_with_the_features_is_refused(siglip, siglip_shards, tmp_path, monkeypatch):
    encoder, last = ShardFolder(siglip_shards).manifest.visual.encoder, siglip.split("/")[1]
    with pytest.raises(ReelcapError, match="its folder's path"):  # a folder of that name may hold a tuned copy
        check_text_tower(siglip, encoder.model_copy(update={"name": last}), False)
    with pytest.raises(ReelcapError, match=r"model\.regions=false"):
        check_text_tower(siglip, encoder.model_copy(update={"grid": 2}), True)
    with pytest.raises(ReelcapError, match="16 wide, and the shards' features 8"):
        embed_words(siglip, ["red"], 8, make_console(quiet=True))

    shutil.copytree(snapshot_download(siglip, local_files_only=True), tmp_path / last)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert prepare(siglip_shards, tmp_path / "run", BRIEF | {"model.text_encoder": f"~/{last}"}, "best-small")


def test_a_word_is_embedded_once_and_keeps_its_vector_among_others(siglip, monkeypatch):
    words, console = [f"red {letter} {other}" for letter in "abcdefg" for other in "abcdefg"], make_console(quiet=True)
    vectors = embed_words(siglip, words, 16, console)
    folder = snapshot_download(siglip, local_files_only=True)
    torch.testing.assert_close(embed_words(folder, words[::-1], 16, console), vectors.flip(0), atol=0.02, rtol=0.02)
    monkeypatch.setattr("reelcap.models.encoders.text_tower._tower_and_tokens", None)
    assert embed_words(folder, words[:2], 16, console).shape == (2, 16)


def test_for_workers_with_gpus_the_tower_goes_to_an_actor_with_its_weights(siglip, monkeypatch):
    from ray import cloudpickle

    from reelcap.cluster import towers
    from reelcap.cluster.plan import Plan

    console, sent = make_console(quiet=True), []
    words = [" ".join(["red"] * (1 + at % 3) + ["abcdefg"[at % 7]] * (1 + at // 21)) for at in range(40)]

    def fan_out(load, jobs, workers, finished):
        embed = cloudpickle.loads(cloudpickle.dumps(load))()
        for number in reversed(list(jobs)):
            sent.append(len(jobs[number]))
            finished(number, embed(jobs[number]))

    monkeypatch.setattr("reelcap.models.encoders.text_tower._known_vectors", lambda *_: {})
    monkeypatch.setattr(towers, "fan_out", fan_out)
    vectors = {}
    for gpu in (False, True):
        with towers.towers_on_gpu(ClusterConfig(), [Plan(1, 1, capacity=1, gpu=gpu, threads=1, embedded=False)]):
            vectors[gpu] = embed_words(siglip, words, 16, console)
        assert sent == ([8, 32] if gpu else [])
    torch.testing.assert_close(vectors[True], vectors[False], atol=0.02, rtol=0.02)
