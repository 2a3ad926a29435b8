import pytest

from reelcap.eval.metrics.phrases import repetition, stock_phrase


@pytest.mark.parametrize(
    ("sentence", "share"), [("", 0), ("dog", 0), ("a dog and a cat", 0), ("a man and a man and a man", 4 / 7)]
)
def test_repetition_is_the_share_of_repeated_bigrams(sentence, share):
    assert repetition(sentence) == pytest.approx(share)


def test_the_stock_phrase_is_not_one_that_people_use_as_often():
    captions = ["a man is talking about cars", "a man was talking about food", "a man runs", "a man sings"]
    references = ["a man drives", "a man cooks", "a man jogs", "a man talking about stalking about", "stalking abouts"]
    assert stock_phrase(captions, iter(references)) == ("talking about", 0.5, 0.2)


@pytest.mark.parametrize("captions", [["dog", ""], ["a cat", "two men"], ["a dog", "a dog"]])
def test_a_stock_phrase_is_in_several_captions_and_rarer_in_the_references(captions):
    assert stock_phrase(captions, ["a dog"]) == ("", 0, 0)


def test_a_rare_phrase_in_over_a_quarter_comes_before_a_usual_one_in_more():
    captions = [f"a man {verb}" for verb in ("talking about", "talking about", "runs", "sings", "sits")]
    stock = stock_phrase(captions, ["a man"] * 2 + ["talking about"] + ["dogs"] * 22)
    assert stock.phrase == "a man talking" and stock.overuse == pytest.approx(0.4 - 0.25)
    assert stock_phrase(captions, ["a man talking about"] + ["dogs"] * 9).overuse == 0
