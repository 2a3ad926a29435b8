import pickle

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from reelcap.eval.metrics.ngrams import END_MARKER
from reelcap.eval.rewards import CiderReward, MetricRewards
from slow_cider import slow_cider

REFERENCES = {"x": ["A boy plays with a ball.", "A boy plays with a kite", "A boy plays."], "y": ["A cat sleeps."]}


def test_equals_pycocoevalcap_with_an_end_word():
    references = {
        "x": ["a boy plays with a ball <e>", "a boy plays with a kite <e>", "a boy plays <e>"],
        "y": ["a cat sleeps <e>"],
    }
    _, expected = Cider().compute_score(references, {"x": ["the boy plays <e>"], "y": ["a cat sleeps"]})
    rewards = CiderReward(REFERENCES)(["x", "y"], ["The boy plays!", "a cat sleeps"], [True, False])
    assert rewards.dtype == np.float32
    np.testing.assert_allclose(rewards, expected, atol=1e-6)


def test_smoothed_cider_counts_a_clips_other_samples_as_two_references():
    references = {
        "x": ["a boy plays with a ball"],
        "y": ["a cat sleeps here", "the cat sleeps", "a dog"],
        "z": ["a boy"],
    }
    samples = {"x": ["a boy plays", "a boy runs", "a girl plays"], "y": ["a cat", "the cat sleeps"], "z": ["one boy"]}

    def ended(texts):
        return [f"{text} <e>" for text in texts]

    def cider(text, others):
        return slow_cider(f"{text} <e>", ended(others), map(ended, references.values()))

    rows, expected = [(clip, text) for clip, own in samples.items() for text in own], []
    for clip, text in rows:
        own, others = references[clip], [one for one in samples[clip] if one != text]
        agreement = min(2.5, cider(text, others)) if others else cider(text, own)
        expected.append(((len(own) * cider(text, own) + 2 * agreement) / (len(own) + 2)) ** 0.5)
    reward = MetricRewards(references, "en", ["smoothed_cider"])
    # A repeated sample is no reference for itself.
    found = reward(*zip(*rows, rows[0], strict=True), [True] * 7)[:, 0]
    assert found == pytest.approx([*expected, expected[0]], abs=1e-5)
    assert reward([], [], []).shape == (0, 1)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("Yes.", ["No.", "No", "no"]),
        ("red", ["the car is blue", "the car is blue now", "this car is blue"]),
        ("a man slices an onion", ["Two cats play with string.", "two cats play with string"]),
        ("a man slices an onion", [f"two cats play with some {thing}" for thing in ("string", "wool", "toys")]),
    ],
)
def test_wrong_samples_that_agree_do_not_beat_the_right_one(right, wrong):
    reward, samples = MetricRewards({"x": [right], "y": ["snow"]}, "en", ["smoothed_cider"]), [right, *wrong]
    first, *others = reward(["x"] * len(samples), samples, [True] * len(samples))[:, 0]
    assert first > max(others) and (max(others) > 0) == wrong[0].startswith("two")


def test_ending_pays_only_where_the_references_end():
    sentences = ["a boy plays with a ball"] * 2 + ["a boy plays with a"] * 2
    whole, whole_cut, dangling, dangling_cut = CiderReward(REFERENCES)(["x"] * 4, sentences, [True, False] * 2)
    assert whole > whole_cut
    assert dangling < dangling_cut
    assert dangling < whole


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_text_cannot_imitate_the_end(lang):
    sentences = [f"a cat sleeps {END_MARKER}", "a cat sleeps zzz", "a cat sleeps"]
    imitation, unseen, real = CiderReward(REFERENCES, lang)(["y"] * 3, sentences, [False, False, True])
    assert imitation == unseen < real


def test_chinese_by_character_after_pickling():
    reward = pickle.loads(pickle.dumps(CiderReward({"x": ["一只狗在跑。"], "y": ["有人做饭"]}, "zh")))
    assert reward(["x", "x"], ["一只 狗 在跑", ""], [True, True]) == pytest.approx([10, 0])


def test_consensus_leaves_the_sentence_itself_out():
    """CIDEr-D is a mean over references, and frequencies count clips, so a repeated reference isolates its share."""
    captions = ["a boy plays with a ball", "a boy plays", "boy", "the kite flies", "a boy plays"]
    other = {"y": ["one cat sleeps now"], "z": ["two men cook"]}

    def summed(references):
        return CiderReward(other | {"x": references})(["x"] * 5, captions, [True] * 5) * len(references)

    own = np.array([(summed([*captions, caption]) - summed(captions))[at] for at, caption in enumerate(captions)])
    consensus = CiderReward(other | {"x": captions}).consensus("x", captions)
    np.testing.assert_allclose(consensus, (summed(captions) - own) / 4, atol=1e-5)
    assert consensus[3] == pytest.approx(0, abs=1e-6) and consensus.argmax() == 1


def test_clips_without_captions_change_no_reward():
    reward = CiderReward(REFERENCES | {"none": [], "neither": []})
    (alone,) = CiderReward(REFERENCES)(["x"], ["the boy plays"], [True])
    assert list(reward(["none", "x"], ["the boy plays"] * 2, [True] * 2)) == [0, alone]
    assert list(reward(["none"], ["a cat"], [True])) == [0]
