import json
import subprocess
import sys
from importlib import metadata

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import reelcap
from reelcap.base.errors import ReelcapError
from reelcap.eval.scores import score_captions

PREDICTIONS = {"x": "A red kite flies.", "y": "The dog's digging"}
REFERENCES = {"y": ["A dog's digging a hole!"], "x": ["A red kite flies high", "a kite, flying"], "z": ["a red kite"]}
CHINESE = {"x": "一只狗在草地上跑", "y": "两个人在做饭"}, {"x": ["一只狗在跑。"], "y": ["有人在厨房做饭。"]}


def test_equals_pycocoevalcap_on_the_predicted_clips_only():
    sentences = {"x": ["a red kite flies"], "y": ["the dog 's digging"]}
    references = {"x": ["a red kite flies high", "a kite flying"], "y": ["a dog 's digging a hole"]}
    bleu = Bleu(4).compute_score(references, sentences, verbose=0)[0]
    scores = score_captions(PREDICTIONS, REFERENCES, meteor=False)
    assert json.loads(json.dumps(scores.as_dict())) == {
        "cider": pytest.approx(100 * Cider().compute_score(references, sentences)[0]),
        **{f"bleu{order}": pytest.approx(100 * value) for order, value in enumerate(bleu, 1)},
        "rouge_l": pytest.approx(100 * Rouge().compute_score(references, sentences)[0]),
        "meteor": None,
        **{"distinct": 1, "commonest": 0.5, "length": 4, "mid_phrase": 0, "broken": 0, "repetition": 0},
        **{"stock_phrase": "", "stock_phrase_share": 0, "stock_phrase_reference_share": 0},
        "signature": f"lang:en|tok:ptb|case:lower|reelcap:{metadata.version('reelcap')}",
    }
    assert scores.notes == ()


@pytest.mark.parametrize("separator", "\r\v\f\u2028\u2029")
def test_a_line_separator_does_not_move_captions_to_other_clips(separator):
    broken = {key: [caption.replace(" ", separator, 1) for caption in captions] for key, captions in REFERENCES.items()}
    assert score_captions(PREDICTIONS, broken, meteor=False) == score_captions(PREDICTIONS, REFERENCES, meteor=False)


def test_without_java_meteor_is_null_with_a_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    scores = score_captions(PREDICTIONS, REFERENCES)
    assert scores.meteor is None
    assert "meteor" not in scores.signature
    assert scores.notes == ("METEOR is unavailable: it needs Java, and there is no `java` on the PATH",)


def test_one_clip_gives_zero_cider_with_a_note():
    scores = score_captions({"z": "a red kite"}, REFERENCES, meteor=False)
    assert scores.cider == 0
    assert "one clip" in scores.notes[0]


def test_chinese_is_scored_by_character():
    scores = score_captions(*CHINESE, lang="zh", meteor=False)
    assert scores.bleu1 == pytest.approx(100 * 9 / 14)
    assert scores.cider > 0
    assert "tok:char" in scores.signature
    assert scores.notes == ()


def test_chinese_that_counts_as_english_is_scored_as_chinese_with_a_note():
    scores = score_captions(*CHINESE, meteor=False)
    assert scores.cider == score_captions(*CHINESE, lang="zh", meteor=False).cider > 0
    assert "scored as 'zh'" in scores.notes[0]


def test_empty_predictions_get_a_note():
    assert score_captions(PREDICTIONS | {"z": "..."}, REFERENCES, meteor=False).notes == (
        "1 of 3 predictions have no words.",
    )


@pytest.mark.parametrize(("predictions", "message"), [({}, "no predictions"), ({"w": "a"}, "'w'"), ({"v": "a"}, "'v'")])
def test_nothing_to_compare_is_refused(predictions, message):
    with pytest.raises(ReelcapError, match=message):
        score_captions(predictions, REFERENCES | {"v": []})


@pytest.mark.slow
def test_scoring_imports_no_training_library():
    code = "import sys, reelcap.eval.rewards; reelcap.score; "
    code += "print({'torch', 'ray', 'mlflow', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("predictions_name", "references_name", "published"),
    [
        ("msvd_lstm.json", "msvd_sents_test_lc_nopunc.txt", (37.970, 30.018, 64.639, 60.416)),
        ("msrvtt_lstm.json", "msrvtt_test_videodatainfo.json.gz", (39.668, 27.267, 59.677, 46.524)),
    ],
)
def test_reproduces_published_scores(java, outside_data, predictions_name, references_name, published):
    files = (outside_data / "scores" / name for name in (predictions_name, references_name))
    scores = reelcap.score(*files).as_dict()
    assert [scores[name] for name in ("bleu4", "meteor", "rouge_l", "cider")] == pytest.approx(published, abs=0.001)
    assert "meteor:1.5" in scores["signature"]
