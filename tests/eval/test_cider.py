import math
import pickle
import random

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from reelcap.base.errors import ReelcapError
from reelcap.eval.cider import CiderD

REFERENCES = {"x": ["a red kite flies", "a kite flies high"], "y": ["a dog digs"], "z": ["two dogs dig a hole"]}


def sentences_of(alphabet):
    return st.lists(st.sampled_from(alphabet), max_size=12).map(" ".join)


def pycocoevalcap(references, sentences):
    return Cider().compute_score(references, {key: [s] for key, s in zip(references, sentences, strict=True)})[1]


def assert_equals_pycocoevalcap(references, sentences):
    expected = pycocoevalcap(references, sentences)
    np.testing.assert_allclose(CiderD(references).score(list(references), sentences), expected, rtol=0, atol=1e-9)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(sentences_of("abcdUV"), st.lists(sentences_of("abcd"), min_size=1, max_size=4)), max_size=5))
@example([("", ["", "a"]), ("a", ["a"]), ("b b b b b", ["b b b b", ""])])
def test_equals_pycocoevalcap(clips):
    clips = [*clips, ("a", ["a"])]  # pycocoevalcap fails on references without a single word
    sentences = [sentence for sentence, _ in clips]
    references = {str(number): captions for number, (_, captions) in enumerate(clips)}
    assert_equals_pycocoevalcap(references, sentences)


@pytest.mark.slow
def test_equals_pycocoevalcap_with_more_words_than_16_bits_hold():
    rng = random.Random(0)
    references = {str(clip): [" ".join(f"w{rng.randrange(10**6)}" for _ in range(240))] for clip in range(300)}
    assert len({word for (caption,) in references.values() for word in caption.split()}) > 2**16
    sentences = [" ".join(w for w in caption.split() if rng.random() > 0.02) for (caption,) in references.values()]
    assert_equals_pycocoevalcap(references, sentences)


def test_more_clips_than_16_bits_hold():
    scorer = CiderD({str(clip): [f"w{clip}"] for clip in range(70_000)})
    assert scorer.score(["69999", "69999"], ["w69999", f"w{69_999 - 2**16}"]) == pytest.approx([2.5, 0])


def test_distinct_unseen_words_are_distinct():
    scores = CiderD({"x": ["a"], "y": ["b"]}).score(["x", "x"], ["a p q", "a p p"])
    assert scores == pytest.approx(2.5 * math.exp(-4 / 72) / np.sqrt([3, 5]))


def test_a_score_does_not_depend_on_its_batch():
    scorer = CiderD(REFERENCES)
    ids, sentences = ["z", "x", "x", "y"], ["dogs dig now", "a kite flies", "now a kite", ""]
    alone = [scorer.score([key], [sentence])[0] for key, sentence in zip(ids, sentences, strict=True)]
    assert scorer.score(ids, sentences).tolist() == alone
    assert scorer.score([], []).shape == (0,)


def test_scoring_unseen_words_leaves_the_scorer_unchanged():
    scorer = CiderD(REFERENCES)
    before = pickle.dumps(scorer)
    scorer.score(["x"] * 1000, [f"a new{number} kite" for number in range(1000)])
    assert pickle.dumps(scorer) == before


def test_scores_from_shared_read_only_buffers():
    scorer = CiderD(REFERENCES)
    buffers = []
    pickled = pickle.dumps(scorer, protocol=5, buffer_callback=buffers.append)
    shared = [bytes(buffer) for buffer in buffers]
    copy = pickle.loads(pickled, buffers=shared)
    held = []
    pickle.dumps(copy, protocol=5, buffer_callback=held.append)
    assert shared
    for array, buffer in zip(held, shared, strict=True):
        assert np.shares_memory(np.frombuffer(array, np.uint8), np.frombuffer(buffer, np.uint8))
    assert copy.score(["x"], ["a kite flies"]) == scorer.score(["x"], ["a kite flies"]) > 0


def test_references_without_words_score_zero():
    assert CiderD({"x": [""], "y": [""]}).score(["x", "y"], ["", "a b"]).tolist() == [0, 0]
    assert CiderD({"x": [""], "y": [""]}).score(["x", "y"], ["", ""]).tolist() == [0, 0]


def test_clips_without_references_do_not_count_and_cannot_be_scored():
    scorer = CiderD(REFERENCES | {"empty": []})
    assert scorer.score(["x"], ["a kite"]) == CiderD(REFERENCES).score(["x"], ["a kite"])
    with pytest.raises(ReelcapError, match="'empty' has no reference"):
        scorer.score(["empty"], ["a kite"])
    with pytest.raises(ReelcapError, match="at least one clip"):
        CiderD({})


def test_ids_and_sentences_must_pair_up():
    with pytest.raises(ValueError, match="2 ids"):
        CiderD(REFERENCES).score(["x", "y"], ["a kite"])
