import subprocess
import sys

import pytest
import sacrebleu

from reelcap.eval.scores import score_captions


@pytest.mark.parametrize(
    ("lang", "tokenizer", "sentence", "reference"),
    [
        ("de", "13a", "Ein Hund läuft über die wiese.", "Ein Hund läuft über die Wiese, schnell."),
        ("zh-CN", "zh", "一只狗在草地上跑DVD。", "一只狗在草地上玩DVD。"),
        ("ja", "char", "犬が公園を走るDVD。", "犬が公園を歩くDVD。"),
    ],
)
def test_equals_the_package_on_raw_text(lang, tokenizer, sentence, reference):
    scores = score_captions({"x": sentence}, {"x": [reference]}, lang=lang, meteor=False, sacrebleu=True).as_dict()
    assert 0 < scores["sacrebleu"] == sacrebleu.corpus_bleu([sentence], [[reference]], tokenize=tokenizer).score
    signature = f"nrefs:1|case:mixed|eff:no|tok:{tokenizer}|smooth:exp|version:{sacrebleu.__version__}"
    assert scores["sacrebleu_signature"] == signature


def test_a_missing_reference_is_not_an_empty_one():
    """An empty reference would be the closest in length to "Rain", and lift the brevity penalty."""
    predictions = {"x": "A dog runs fast", "y": "Rain"}
    references = {"y": ["Rain falls on the roof"], "x": ["A cat", "A dog runs fast"]}
    scores = score_captions(predictions, references, meteor=False, sacrebleu=True)
    repeated = [["A cat", *references["y"]], ["A dog runs fast", *references["y"]]]
    assert scores.sacrebleu == sacrebleu.corpus_bleu(list(predictions.values()), repeated).score < 50
    assert scores.sacrebleu_signature.startswith("nrefs:var|")


@pytest.mark.slow
def test_it_is_imported_on_request_and_is_silent_and_offline():
    code = """
import sys
from reelcap.eval.scores import score_captions
sys.addaudithook(lambda event, _: sys.exit(event) if event in ("socket.connect", "socket.getaddrinfo") else None)
predictions = {str(number): "It looks tokenised ." for number in range(100)}
references = {key: [text] for key, text in predictions.items()}
assert score_captions(predictions, references, meteor=False).sacrebleu is None and "sacrebleu" not in sys.modules
for lang in ("en", "zh", "ja", "ko"):
    print(round(score_captions(predictions, references, lang=lang, meteor=False, sacrebleu=True).sacrebleu))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == (["100"] * 4, "")
