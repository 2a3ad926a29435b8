"""Language tags, and scores and rewards in every kind of script."""

import unicodedata

import pytest
from pycocoevalcap.cider.cider import Cider

from reelcap.base.text.tags import canonical_lang
from reelcap.eval.bootstrap import paired_interval
from reelcap.eval.rewards import CiderReward, MetricRewards
from reelcap.eval.scores import score_captions, score_each
from reelcap.eval.text.tokenize import tokenize

# Two clips, each with a prediction and a reference. A bar stands between two words, and is taken out.
SENTENCES = {
    "th": ["ผู้ชาย|กำลัง|เล่น|กีตาร์", "ผู้ชาย|กำลัง|เล่น|กีตาร์|บน|เวที", "แมว|นอน|บน|โต๊ะ", "แมว|กำลัง|นอน|บน|เตียง"],
    "lo": ["ຜູ້ຊາຍ|ກຳລັງ|ຫຼິ້ນ", "ຜູ້ຊາຍ|ກຳລັງ|ຫຼິ້ນ|ກີຕາ", "ແມວ|ນອນ", "ແມວ|ກຳລັງ|ນອນ"],
    "km": ["បុរស|ម្នាក់|កំពុង|លេង", "បុរស|ម្នាក់|កំពុង|លេង|ហ្គីតា", "ឆ្មា|ដេក", "ឆ្មា|កំពុង|ដេក"],
    "my": ["ခွေး|တစ်|ကောင်", "ခွေး|တစ်|ကောင်|ပြေး", "ကြောင်|အိပ်", "ကြောင်|တစ်|ကောင်|အိပ်"],
    "kn": ["ಒಬ್ಬ |ವ್ಯಕ್ತಿ |ಹಾಡು |ಹಾಡುತ್ತಾನೆ", "ಒಬ್ಬ |ವ್ಯಕ್ತಿ |ಹಾಡು |ಕೇಳುತ್ತಾನೆ", "ಬೆಕ್ಕು |ಮಲಗಿದೆ", "ಕಪ್ಪು |ಬೆಕ್ಕು |ಮಲಗಿದೆ"],
    "zh": ["女|孩|在|跑", "一|个|女|孩|在|跑|步", "猫|睡|觉", "猫|在|睡|觉"],
}


def corpus(lang, between=""):
    first, first_reference, second, second_reference = (text.replace("|", between) for text in SENTENCES[lang])
    return {"a": first, "b": second}, {"a": [first_reference], "b": [second_reference]}


@pytest.mark.parametrize(
    ("tag", "spellings"),
    {
        "zh": [
            "Chinese",
            "cn",
            "zh_CN",
            "zho",
            "chi",
            "zh-Hans",
            "zho_Hans",
            "Mandarin",
            "中文",
            "Chinese (Simplified)",
        ],
        "en": ["English", "ENG", "en-US", "en_us", "eng_Latn", " en "],
        "zh-hant": ["zh-TW", "zh_Hant", "Traditional Chinese"],
        "de": ["Deutsch", "ger", "deu", "de-DE"],
        "pt-br": ["pt_BR", "Brazilian Portuguese"],
        "en-gb": ["en_GB"],
        "english_human": ["English_human"],
    }.items(),
)
def test_every_spelling_of_a_language_gives_one_tag(tag, spellings):
    assert {canonical_lang(name) for name in [tag, *spellings]} == {tag}


@pytest.mark.parametrize(
    ("asked", "held", "found"),
    [
        ("en", ["de", "english"], "english"),
        ("English", ["en", "english"], "english"),
        ("en", ["en-gb", "zh"], "en-gb"),
        ("en-GB", ["en"], "en"),
        ("pt", ["pt-br", "pt-pt"], None),
        ("pt-BR", ["pt-pt"], None),
        ("zh-CN", ["zh-tw"], None),
    ],
)
def test_a_language_is_found_among_others_unless_that_would_be_a_guess(asked, held, found):
    from reelcap.base.text.tags import match_language

    assert match_language(asked, held) == found


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("lang", SENTENCES)
def test_scores_are_pycocoevalcaps_on_the_words_even_if_the_captions_count_as_english(lang, labelled):
    spaced, spaced_references = corpus(lang, " ")
    expected = 100 * Cider().compute_score(spaced_references, {clip: [text] for clip, text in spaced.items()})[0]
    (predictions, references), label = corpus(lang), lang if labelled else "en"
    scores = score_captions(predictions, references, lang=label, meteor=False, sacrebleu=True)
    assert scores.cider == pytest.approx(expected) and scores.cider > 100 and scores.sacrebleu > 20
    assert scores.length == sum(len(text.split()) for text in spaced.values()) / 2
    assert scores.signature.startswith(f"lang:{lang}|") and bool(scores.notes) != labelled
    assert sum(
        own["cider"] for own in score_each(predictions, references, lang=label, meteor=False).by_clip().values()
    ) == pytest.approx(2 * expected)
    silent = dict.fromkeys(predictions, "")
    assert paired_interval("cider", [predictions], [silent], references, label, resamples=1).mean == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("lang", "label"), [("zh", "Chinese"), ("zh", "cn"), ("th", "Thai"), ("th", "en"), ("km", "km")]
)
def test_rewards_are_those_of_the_words(lang, label):
    def in_latin_letters(text):
        return " ".join(f"w{word.encode().hex()}" for word in text.split())

    (predictions, references), (spaced, spaced_references) = corpus(lang), corpus(lang, " ")
    latin = {clip: list(map(in_latin_letters, texts)) for clip, texts in spaced_references.items()}
    expected = CiderReward(latin)(["a", "b"], list(map(in_latin_letters, spaced.values())), [True] * 2)
    samples = ["a", "b"], list(predictions.values()), [True] * 2
    assert CiderReward(references, label)(*samples) == pytest.approx(expected) and expected.min() > 0
    assert MetricRewards(references, label, ["cider"])(*samples)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("lang", "sentence"),
    [("si", "ශ්‍රී ලංකාවේ බල්ලෙක්"), ("or", "କୁକୁର ଦୌଡୁଛି"), ("dv", "ދިވެހި ބަސް"), ("ml", "നായ ഓടുന്നു"), ("vi", "chó chạy")],
)
def test_every_script_keeps_its_marks(lang, sentence):
    assert tokenize(unicodedata.normalize("NFD", sentence) + ".", lang) == unicodedata.normalize("NFC", sentence)


def test_a_few_captions_in_another_script_leave_english_as_it_is_and_get_a_note():
    references = {"a": ["a dog runs in the park"], "b": ["two men cook a meal"], "c": ["แมวนอนบนโต๊ะ"]}
    scores = score_captions({"a": "a dog runs", "b": "men cook", "c": "a cat"}, references, meteor=False)
    assert scores.signature.startswith("lang:en|tok:ptb") and scores.notes[0].startswith("1 of the references are in")
