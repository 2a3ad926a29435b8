"""Translating shards with a file of ready translations, which starts no Ray."""

import shutil

import pytest
import webdataset

from pivot_data import HUMAN, build_source, save_t5
from reelcap import ReelcapError, verify_shards
from reelcap.api.shards import translate_shards
from reelcap.base.files import exclusive, sha256_of
from reelcap.cluster import fanout
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.text.translated import source_sentences
from reelcap.training.config.loading import load_recipe
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("reelcap.inference.pivot.shards.CHUNK_SENTENCES", 8)


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr(fanout, "ray_session", lambda cpus: pytest.fail("Ray was started"))


@pytest.fixture(scope="module")
def source(clips, tmp_path_factory):
    return build_source(clips, tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return save_t5(tmp_path_factory.mktemp("t5"))


def ready_file(path, shards, translate=str.upper, without=0):
    sentences = source_sentences(ShardFolder(shards), "en")[without:]
    path.write_text("en\tde\n" + "".join(f"{sentence}\t{translate(sentence)}\n" for sentence in sentences))
    return path


def state(folder):
    return {path: (sha256_of(path), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_only_the_text_of_train_and_val_changes(source, tmp_path):
    before, out = state(source), tmp_path / "out"
    summary = translate_shards(source, translator=ready_file(tmp_path / "de.tsv", source), lang="de", out=out)
    assert state(source) == before
    assert summary == verify_shards(out) and summary.languages == ["de", "en", "fr"]
    old, new = ShardFolder(source), ShardFolder(out)
    assert new.shards("test") == old.shards("test")
    assert all(captions == [HUMAN["de"]] for captions in new.captions("test", "de").values())
    for split in ("train", "val"):
        for clip, was, place in zip(old.clips(split), old.positions(split), new.positions(split), strict=True):
            sample, (english,) = new.read(*place), clip.captions["en"]
            assert sample.id == clip.id and new.members(*place) == old.members(*was)
            assert sample.captions == clip.captions | {"de": [english.upper()]}
            assert sample.pairs == [{"en": HUMAN["en"], "fr": HUMAN["fr"]}, {"en": english, "de": english.upper()}]
    assert len(list(webdataset.WebDataset(str(out / "train-00000.tar"), shardshuffle=False))) == 10
    assert new.tokenizer("de").decode(new.tokenizer("de").encode("A red circle", 20)) == "a red circle"


@pytest.mark.slow
def test_features_keep_their_encoder_and_a_captioner_accepts_them(feature_shards, tmp_path):
    ready, out = ready_file(tmp_path / "de.tsv", feature_shards), tmp_path / "out"
    translate_shards(feature_shards, translator=ready, lang="de", out=out)
    shards = ShardFolder(out)
    assert sha256_of(shards.encoder_weights()) == sha256_of(feature_shards / "encoder.safetensors")
    assert not any(shards.captions("test", "de").values())
    run = plan_run(load_recipe("dcrl-tiny", {"data.lang": "de", "data.tokenizer": "word"}), shards, tmp_path)
    prepare_folder(run, shards)
    assert run.card.lang == "de"


def test_a_translation_without_words_is_left_out(source, tmp_path):
    ready = ready_file(tmp_path / "de.tsv", source, lambda sentence: "..." if "red" in sentence else sentence)
    translate_shards(source, translator=ready, lang="de", out=tmp_path / "out")
    kinds = {("red" in c.captions["en"][0], "de" in c.captions) for c in ShardFolder(tmp_path / "out").clips("train")}
    assert kinds == {(True, False), (False, True)}


def test_a_damaged_chunk_is_translated_again(source, tmp_path):
    options = {"translator": ready_file(tmp_path / "de.tsv", source), "lang": "de", "out": tmp_path / "out"}
    summary = translate_shards(source, **options)
    (tmp_path / "out" / "translations" / "00001.json").write_text("{")
    (tmp_path / "out" / "manifest.json").unlink()
    assert translate_shards(source, **options) == summary


def test_another_plan_is_refused_with_the_cause(source, frame_shards, tmp_path):
    ready, out = ready_file(tmp_path / "de.tsv", source), tmp_path / "out"
    options = {"translator": ready, "lang": "de", "out": out}
    summary = translate_shards(source, **options)
    assert translate_shards(source, **options | {"translator": shutil.copy(ready, tmp_path / "moved.tsv")}) == summary
    for shards, change, cause in [
        (frame_shards, {}, "from other shards"),
        (source, {"lang": "zh"}, "with --lang de"),
        (source, {"source_lang": "fr"}, "with --source-lang en"),
        (source, {"translator": ready_file(tmp_path / "other.tsv", source, str.lower)}, "by .*de.tsv"),
    ]:
        with pytest.raises(ReelcapError, match=cause):
            translate_shards(shards, **options | change)
    ready_file(ready, source, str.lower)
    with pytest.raises(ReelcapError, match="another version of"):
        translate_shards(source, **options)
    assert verify_shards(out) == summary


@pytest.mark.slow
def test_mistakes_are_found_before_ray_starts_and_claim_nothing(source, frame_shards, t5, tmp_path):
    options = {"translator": t5, "lang": "de", "out": tmp_path / "out"}
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "backup.tar").write_text("precious")
    for change, cause in [
        ({"workers": 0}, "--workers"),
        ({"source_lang": "it"}, "--source-lang to de or en or fr"),
        ({"lang": None}, "--lang"),
        ({"lang": "en"}, "in en already"),
        ({"lang": "zh"}, "lacks the script"),
        ({"translator": ready_file(tmp_path / "some.tsv", source, without=11)}, "lacks 11 of"),
        ({"out": source}, "only read"),
        ({"out": source / "de"}, "only read"),
        ({"out": frame_shards}, "which is not from this translation"),
        ({"out": tmp_path / "mine"}, "already holds backup.tar"),
    ]:
        with pytest.raises(ReelcapError, match=cause):
            translate_shards(source, **options | change)
    with exclusive(tmp_path / "out"), pytest.raises(ReelcapError, match="another reelcap command"):
        translate_shards(source, **options)
    assert (tmp_path / "mine" / "backup.tar").read_text() == "precious"
    translate_shards(source, **options | {"translator": ready_file(tmp_path / "all.tsv", source)})
