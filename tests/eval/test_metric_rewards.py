import pickle

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge

from reelcap.base.errors import ReelcapError
from reelcap.eval.rewards import METRICS, CiderReward, MetricRewards, check_metrics, overall_reward

REFERENCES = {
    "x": ["A boy plays with a ball.", "A boy plays with a kite", "A boy plays."],
    "y": ["A cat sleeps on the sofa."],
    "none": [],
}
WITHOUT_JAVA = ("rouge_l", "cider", "bleu4")


def test_columns_equal_pycocoevalcap_and_the_cider_reward_after_pickling():
    ids = ["x", "y", "none", "x", "y"]
    sentences = ["The boy plays with a kite!", "a cat sleeps", "a cat", "The boy plays with a kite!", "a boy plays"]
    tokens = {0: ["the boy plays with a kite"], 1: ["a cat sleeps"], 3: ["the boy plays with a kite"]}
    tokens[4] = ["a boy plays"]
    references = {row: [text.lower().rstrip(".") for text in REFERENCES[ids[row]]] for row in tokens}

    rewards = pickle.loads(pickle.dumps(MetricRewards(REFERENCES, "en", WITHOUT_JAVA)))(ids, sentences, [True] * 5)
    assert rewards.dtype == np.float32 and rewards.shape == (5, 3)
    np.testing.assert_allclose(rewards[list(tokens), 0], Rouge().compute_score(references, tokens)[1], rtol=1e-6)
    np.testing.assert_allclose(rewards[list(tokens), 2], Bleu(4).compute_score(references, tokens)[1][3], rtol=1e-6)
    np.testing.assert_array_equal(rewards[:, 1], CiderReward(REFERENCES)(ids, sentences, [True] * 5))
    assert not rewards[2].any()


def test_only_cider_pays_for_an_unfinished_sentence():
    samples = ["x"] * 4, ["a boy plays", "a boy plays", "a boy plays with a", "..."], [True, False, True, True]
    rouge, cider, bleu = MetricRewards(REFERENCES, "en", WITHOUT_JAVA)(*samples).T
    assert list(rouge) == [1, 0, 0, 0]
    assert list(bleu > 0) == [True, False, False, False]
    np.testing.assert_array_equal(cider, CiderReward(REFERENCES)(*samples))


def test_dangling_words_are_learned_from_the_captions_of_any_language():
    reward = MetricRewards({"x": ["Ein Mann mit Hut kommt an."] * 101 + ["Ein Hut", "Ein Hut"]}, "de", ["rouge_l"])
    sentences = ["ein Mann mit", "ein Mann mit Hut", "ein Mann kommt an", "ein Mann läuft"]
    assert list(reward(["x"] * 4, sentences, [True] * 4)[:, 0] > 0) == [False, True, True, True]


def test_chinese_is_scored_by_character():
    reward = MetricRewards({"x": ["一只狗在跑。"], "y": ["有人做饭"]}, "zh", WITHOUT_JAVA)
    np.testing.assert_allclose(reward(["x"], ["一只 狗 在跑"], [True]), [[1, 10, 1]], rtol=1e-6)


def test_scoring_does_not_grow_the_object():
    reward = MetricRewards(REFERENCES, "en", WITHOUT_JAVA)
    assert reward([], [], []).shape == (0, 3)
    size = len(pickle.dumps(reward))
    reward(["x"] * 100, [f"a boy word{number}" for number in range(100)], [True] * 100)
    assert len(pickle.dumps(reward)) == size


def test_an_unknown_clip_is_refused():
    with pytest.raises(ReelcapError, match="'z' has no reference"):
        MetricRewards(REFERENCES, "en", ["bleu4"])(["z"], ["a cat"], [True])


@pytest.mark.parametrize(
    ("metrics", "lang", "message"),
    [
        (METRICS, "en", "needs Java.*install Java"),
        (METRICS, "zh", r"English only.*Leave meteor out of the reward\.$"),
        (["spice"], "en", "one or more of bleu4.*spice"),
        ([], "en", "one or more of"),
    ],
)
def test_metrics_that_cannot_work_are_refused(fake_java, metrics, lang, message):
    check_metrics(WITHOUT_JAVA, lang)
    with pytest.raises(ReelcapError, match=message):
        check_metrics(metrics, lang)


def test_checking_and_building_start_no_jvm(fake_java, monkeypatch):
    fake_java("")
    started = []
    monkeypatch.setattr("subprocess.Popen", lambda *command, **options: started.append(command))
    check_metrics(METRICS, "en-GB")
    MetricRewards(REFERENCES, "en", METRICS)
    assert not started


def test_the_overall_reward_of_the_paper():
    scores, bests = np.array([61.8, 37.8, 76.8, 103.0]), np.array([66.5, 42.1, 79.7, 121.5])
    assert overall_reward(scores, bests, np.full(4, 0.25)) == pytest.approx(0.9096, abs=5e-5)


@pytest.mark.filterwarnings("error")
def test_a_best_of_zero_adds_nothing():
    scores, bests, weights = (np.array(values, np.float32) for values in ([[1, 2], [0, 4]], [0, 4], [3, 2]))
    rewards = overall_reward(scores, bests, weights)
    assert list(rewards) == [1, 2] and rewards.dtype == np.float32
