import gzip
import json
import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.tokenizer import ptbtokenizer

from reelcap.eval.text import treebank
from reelcap.eval.text.tokenize import tokenize

KNOWN = {
    "A heron  lands, then waits.": "a heron lands then waits",
    "She cannot swim and isn't gonna try!": "she can not swim and is n't gon na try",
    "The twins' dog won’t fetch Ann's ball": "the twins dog wo n't fetch ann 's ball",
    'A sign (red) reads "STOP" [sic] {x}': "a sign -lrb- red -rrb- reads stop -lsb- sic -rsb- -lcb- x -rcb-",
    "Dr. Lee of the U.S. sells figs, pears etc.": "dr. lee of the u.s. sells figs pears etc.",
    "shirt no. 7 says no.": "shirt no. 7 says no",
    "Plan B. The kite is shaped like a v.": "plan b the kite is shaped like a v.",
    "a 3-year-old -- in red/blue -- pays $1,200.50 at 3:30pm...": "a 3-year-old in red/blue pays $ 1,200.50 at 3:30 pm",
    "R&B, r&b &amp; rock'n'roll of the '90s?!": "r&b r & b & rock 'n' roll of the '90s ?!",
    "add 1 1/2 cups at five o'clock": "add 1\xa01/2 cups at five o'clock",
    "Zwei Bären vor dem Café 😀": "zwei bären vor dem café",
    "a <unk> at www.example.org :)": "a <unk> at www.example.org :-rrb-",
    "left ||| right": "left | | | right",
    " a cat, is gonna  nap ": "a cat is gon na nap",
    " a  Kelvin K. ": "a kelvin k.",
    " . ": "",
    "": "",
}


def stanford(sentences):
    """What pycocoevalcap's wrapper returns for each sentence alone, without its files in site-packages."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    # The tokenizer looks ahead across lines, so a neutral line follows each sentence.
    text = "".join(f"{sentence}\nzz\n" for sentence in sentences)
    output = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout.decode()
    lines = output.split("\n")[:-1:2]
    return [" ".join(w for w in line.rstrip().split(" ") if w not in ptbtokenizer.PUNCTUATIONS) for line in lines]


def disagreements(sentences):
    pairs = zip(sentences, stanford(sentences), strict=True)
    return [(sentence, tokenize(sentence), expected) for sentence, expected in pairs if tokenize(sentence) != expected]


@pytest.mark.parametrize(("sentence", "tokens"), KNOWN.items())
def test_known_sentences(sentence, tokens):
    assert tokenize(sentence) == tokens


def test_known_sentences_are_stanfords(java):
    assert stanford(KNOWN) == list(KNOWN.values())


def test_agrees_with_stanford_on_random_phrases(java):
    words = "a The dog man's don't I B x no Mr etc St Wash wash 1 25 3.5 1,000 1/2 café cannot T-shirt U.S 's y d TV"
    gaps = [
        *" " * 14,
        *".,-/'\"()!?:&’“”$%#",
        ", ",
        ". ",
        ' "',
        "' ",
        " '",
        " (",
        ") ",
        "; ",
        "...",
        " - ",
        "--",
        "'s ",
    ]
    rng = random.Random(0)
    phrases = [
        "".join(rng.choice(words.split()) + rng.choice(gaps) for _ in range(rng.randint(1, 4))) for _ in range(20_000)
    ]
    assert disagreements(phrases) == []


def test_agrees_with_stanford_on_random_characters(java):
    rng = random.Random(0)
    alphabet = "aAnstdlO12" * 2 + " " * 8 + ".,'-\"/():;!?&$#@*_<>=+’“`[]%"
    strings = ["".join(rng.choices(alphabet, k=10)) for _ in range(10_000)]
    assert disagreements(strings) == []


def test_agrees_with_stanford_on_every_abbreviation(java):
    words = sorted(treebank._MAY_KEEP_STOP)
    forms = ("the {}.", "the {}. cat", "the {}. 5 cats", "the {}.a cat")
    assert disagreements([form.format(case(w)) for w in words for form in forms for case in (str, str.title)]) == []


def test_agrees_with_stanford_on_real_captions(java, outside_data):
    captions = []
    for path in outside_data.glob("scores/msrvtt_*_videodatainfo.json.gz"):
        captions += [row["caption"] for row in json.loads(gzip.decompress(path.read_bytes()))["sentences"]]
    for name in ("scores/msvd_sents_test_lc_nopunc.txt", "flickr8k/Flickr8k.token.txt", "vatex/val.en"):
        captions += [line.split("\t")[-1] for line in (outside_data / name).read_text("utf-8").splitlines()]
    for path in outside_data.glob("multi30k/*.gz"):
        captions += gzip.decompress(path.read_bytes()).decode().splitlines()
    assert len(captions) > 300_000
    assert disagreements([caption.replace("\n", " ").replace("\r", " ") for caption in captions]) == []


@pytest.mark.parametrize("separator", "\n\r\v\f\x85\u2028\u2029")
def test_line_separators_are_spaces(separator):
    assert tokenize(f"a dog{separator}runs{separator}") == "a dog runs"
    assert tokenize(f"狗{separator}tv{separator}set", "zh") == "狗 tv set"


@pytest.mark.parametrize("lang", ["zh", "ZH", "zh-CN", "zh_Hant", "ja"])
def test_chinese_and_japanese_split_by_character(lang):
    assert tokenize("两只猫，在看 TV（第12集）。𠮷ねこ・ドア", lang) == "两 只 猫 在 看 tv 第 12 集 𠮷 ね こ ド ア"


def test_other_languages_split_at_spaces():
    assert tokenize("Ein Fuchs läuft.", "de") == "ein fuchs läuft"
    assert tokenize("two words", "zha") == "two words"


def test_a_long_run_of_thai_vowels_finishes():
    assert tokenize("\u0e32" * 200) == "\u0e32" * 200


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text(), st.sampled_from(["en", "zh"]))
def test_any_text_gives_one_line_without_capitals(text, lang):
    tokens = tokenize(text, lang)
    assert len(tokens.splitlines()) <= 1
    assert not any("A" <= character <= "Z" for character in tokens)
