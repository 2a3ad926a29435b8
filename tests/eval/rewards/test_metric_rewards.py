import pickle
import sys

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge

from reelcap.base.errors import ReelcapError
from reelcap.eval import rewards as registry
from reelcap.eval.rewards import METRICS, OVERALL_METRICS, CiderReward, MetricRewards, check_metrics, overall_reward

REFERENCES = {
    "x": ["A boy plays with a ball.", "A boy plays with a kite", "A boy plays."],
    "y": ["A cat sleeps on the sofa."],
    "none": [],
}
WITHOUT_JAVA = ("rouge_l", "cider", "bleu4")
VARIETY = """
import numpy as np
from reelcap.eval.rewards.base import Reward

class Variety(Reward):
    def score(self, samples):
        return np.array([len(set(text.split())) / max(1, len(text.split())) for text in samples.tokenized])
"""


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
    reward(["x"], ["a boy"], [True])
    size = len(pickle.dumps(reward))
    reward(["x"] * 100, [f"a boy word{number}" for number in range(100)], [True] * 100)
    assert len(pickle.dumps(reward)) == size


def test_an_unknown_clip_is_refused():
    with pytest.raises(ReelcapError, match="'z' has no reference"):
        MetricRewards(REFERENCES, "en", ["bleu4"])(["z"], ["a cat"], [True])


@pytest.mark.parametrize(
    ("metrics", "lang", "message"),
    [
        (OVERALL_METRICS, "en", "needs Java.*install Java"),
        (OVERALL_METRICS, "zh", r"English only.*Leave meteor out of the reward\.$"),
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
    check_metrics(OVERALL_METRICS, "en-GB")
    MetricRewards(REFERENCES, "en", OVERALL_METRICS)
    assert not started


@pytest.mark.slow
def test_a_new_built_in_reward_is_one_file_and_one_line(tmp_path, monkeypatch):
    from reelcap.training.config.recipe import SelfCriticalConfig

    (tmp_path / "variety.py").write_text(VARIETY)
    monkeypatch.setattr(registry, "__path__", [*registry.__path__, str(tmp_path)])
    monkeypatch.setitem(METRICS, "variety", "variety:Variety")
    weights = SelfCriticalConfig(reward={"variety": 0.5, "cider": 1}).reward_weights
    scores = MetricRewards(REFERENCES, "en", list(weights))(["x", "none"], ["A boy, a boy."] * 2, [True] * 2)
    del sys.modules["reelcap.eval.rewards.variety"]
    assert list(weights) == ["cider", "variety"] and scores[:, 1].tolist() == [0.5, 0]
    assert SelfCriticalConfig(reward="overall").reward_weights == dict.fromkeys([*WITHOUT_JAVA, "meteor"], 0.25)


def test_the_overall_reward_of_the_paper():
    scores, bests = np.array([61.8, 37.8, 76.8, 103.0]), np.array([66.5, 42.1, 79.7, 121.5])
    assert overall_reward(scores, bests, np.full(4, 0.25)) == pytest.approx(0.9096, abs=5e-5)


@pytest.mark.filterwarnings("error")
def test_a_best_of_zero_adds_nothing():
    scores, bests, weights = (np.array(values, np.float32) for values in ([[1, 2], [0, 4]], [0, 4], [3, 2]))
    rewards = overall_reward(scores, bests, weights)
    assert list(rewards) == [1, 2] and rewards.dtype == np.float32
