"""Jobs on a pool of actors, and `shards translate` on them."""

import os
import time

import pytest

from pivot_data import build_source, save_t5
from reelcap import ReelcapError, verify_shards
from reelcap.api.shards import translate_shards
from reelcap.base.files import sha256_of
from reelcap.cluster import fanout
from reelcap.cluster.fanout import fan_out
from reelcap.cluster.session import ray_session
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.text.translated import source_sentences
from reelcap.inference.pivot import shards as pivot
from reelcap.inference.pivot.translators import open_translator


@pytest.fixture(scope="module")
def cluster():
    with ray_session(2):
        yield


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(pivot, "CHUNK_SENTENCES", 8)


@pytest.fixture(scope="module")
def source(clips, tmp_path_factory):
    return build_source(clips, tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return save_t5(tmp_path_factory.mktemp("t5"))


def state(folder):
    return {path: (sha256_of(path), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def written(out):
    """Each English caption of train and val, with the German one beside it."""
    clips = [clip for split in ("train", "val") for clip in ShardFolder(out).clips(split)]
    return dict(pair for clip in clips for pair in zip(clip.captions["en"], clip.captions["de"], strict=True))


def test_two_actors_equal_one_process_and_a_resume_skips_finished_chunks(cluster, source, t5, tmp_path, monkeypatch):
    sentences, out = source_sentences(ShardFolder(source), "en"), tmp_path / "out"
    expected = dict(zip(sentences, open_translator(t5, "en", "de").translate(sentences), strict=True))
    assert len(set(expected.values())) > 2
    options = {"translator": t5.name, "lang": "de", "out": out, "workers": 2}
    monkeypatch.chdir(t5.parent)
    asked, stop_after = [], 3

    def interrupted(load, chunks, workers, finished):
        def count(number, translations):
            finished(number, translations)
            if len(asked) == 1 and len(list((out / "translations").iterdir())) == stop_after:
                raise KeyboardInterrupt

        asked.append(set(chunks))
        fan_out(load, chunks, workers, count)

    monkeypatch.setattr(fanout, "fan_out", interrupted)
    with pytest.raises(KeyboardInterrupt):
        translate_shards(source, **options)
    done = {int(path.stem) for path in (out / "translations").iterdir()}
    assert len(done) == stop_after < len(asked[0]) and not (out / "manifest.json").exists()
    summary = translate_shards(source, **options | {"workers": 1})
    assert asked[1] == asked[0] - done
    assert written(out) == expected and summary == verify_shards(out)

    finished = state(out / "translations"), (out / "manifest.json").stat().st_mtime_ns
    assert translate_shards(source, **options) == summary
    assert (state(out / "translations"), (out / "manifest.json").stat().st_mtime_ns) == finished
    (out / "train-00001.tar").write_bytes(b"cut")
    assert translate_shards(source, **options) == summary == verify_shards(out)
    assert len(asked) == 2


def test_each_actor_loads_once_and_a_mistake_arrives_as_one_line(cluster, tmp_path):
    class Meeting:
        def __init__(self):
            (tmp_path / str(os.getpid())).touch(exist_ok=False)

        def translate(self, sentences):
            while len(list(tmp_path.iterdir())) < 2:  # both actors must be at work
                time.sleep(0.01)
            if sentences == ["bad"]:
                raise ReelcapError("cannot translate bad")
            return [str(os.getpid())]

    answers = {}
    with pytest.raises(ReelcapError) as caught:
        fan_out(
            lambda: Meeting().translate, {n: ["bad" if n == 7 else "good"] for n in range(8)}, 2, answers.__setitem__
        )
    assert str(caught.value) == "cannot translate bad"
    loaded = {path.name for path in tmp_path.iterdir()}
    assert len(answers) >= 6 and {pid for (pid,) in answers.values()} <= loaded
    assert len(loaded) == 2 and str(os.getpid()) not in loaded
