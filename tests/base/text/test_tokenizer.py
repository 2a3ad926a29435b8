import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reelcap import ReelcapError
from reelcap.base.text.normalisation import normalise
from reelcap.base.text.tokenizer import END, UNKNOWN, Tokenizer


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A Man’s T-shirt, (red)!", "a man's t-shirt red"),
        ("'3.5' dogs\u2028run\u00a0-- fast.", "3.5 dogs run fast"),
        ("一只狗，在跑。", "一只狗 在跑"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
    ],
)
def test_normalise(caption, expected):
    assert normalise(caption) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(max_size=12), max_size=5), st.sampled_from(["subword", "character"]))
@pytest.mark.slow
def test_any_small_corpus_trains_and_comes_back_unchanged(captions, unit):
    captions = ["a", *captions]
    tokenizer = Tokenizer.train(captions, unit)
    for caption in captions:
        assert tokenizer.decode(tokenizer.encode(caption, 100)) == normalise(caption)


def test_full_width_text_is_not_rewritten():
    tokenizer = Tokenizer.train(["１只狗＋２只猫"])
    assert tokenizer.decode(tokenizer.encode("１只狗＋２只猫", 30)) == "１只狗＋２只猫"


def test_a_word_vocabulary_keeps_the_words_that_are_frequent_enough():
    tokenizer = Tokenizer.train(["a dog runs", "a dog sleeps", "a cat"], "word", min_count=2)
    assert [token == UNKNOWN for token in tokenizer.encode("a cat dog runs", 9)] == [False, True, False, True, False]


def test_a_cut_caption_has_no_end_mark():
    tokenizer = Tokenizer.train(["a b c"], "word", min_count=1)
    assert tokenizer.encode("a b c", 4)[-1] == END
    assert END not in tokenizer.encode("a b c", 3)


def test_sizes_that_do_not_fit_the_corpus():
    assert len(Tokenizer.train(["a dog"], size=5000)) < 20
    with pytest.raises(ReelcapError, match="characters alone need 9"):
        Tokenizer.train(["a dog"], size=6)
    with pytest.raises(ReelcapError, match="no words"):
        Tokenizer.train(["..."])


def test_a_verbatim_tokenizer_gives_back_case_and_punctuation():
    sentence = "Ein Hund, der „Max“ heißt, läuft."
    tokenizer = Tokenizer.train([sentence, "Zwei Hunde."], style="verbatim")
    assert tokenizer.decode(tokenizer.encode(sentence, 99)) == sentence


@pytest.mark.parametrize(
    ("unit", "style", "pieces"),
    [("word", "jieba_words", ["一个", "女孩", "在", "跑步"]), ("character", "characters", ["", *"一个女孩在跑步"])],
)
@pytest.mark.parametrize("sentence", ["一个女孩在跑步。", "一 个 女孩 在 跑 步"])
def test_chinese_by_word_and_by_character_whatever_its_spaces(sentence, unit, style, pieces):
    tokenizer = Tokenizer.train([sentence], unit, min_count=1, style=style)
    tokens = tokenizer.encode(sentence, 99)
    assert list(map(tokenizer.piece, tokens[:-1])) == pieces and tokenizer.decode(tokens) == "一个女孩在跑步"


def test_a_capped_vocabulary_keeps_the_commonest_words():
    tokenizer = Tokenizer.train(["b b b a a c"], "word", min_count=1, most=2)
    assert [tokenizer.piece(token) for token in range(4, len(tokenizer))] == ["b", "a"]
