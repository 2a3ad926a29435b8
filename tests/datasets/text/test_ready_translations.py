import gzip
import json

import pytest

from reelcap.base.errors import ReelcapError
from reelcap.datasets.text.ready_translations import read_translations

TRANSLATIONS = {"a dog, brown": "棕色的狗", '"hi" she says': "她说你好"}
TSV = 'a dog, brown\t棕色的狗\n"hi" she says\t她说你好\n'
CSV = '"a dog, brown",棕色的狗\n"""hi"" she says",她说你好\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", TSV),
        ("a.txt", "EN\tzh\n" + TSV + "a dog, brown\t第二个\nnot done\t\n"),
        ("a.tsv", CSV.replace('",', '"\t')),
        ("a.tsv", 'notes\tChinese\tEnglish\nx\t棕色的狗\ta dog, brown\n\t她说你好\t"hi" she says\n'),
        ("a.csv", CSV),
        ("a.csv", "My translations,\n,\nen,zh\n" + CSV),
        ("a.csv", 'a dog, brown;棕色的狗\n"""hi"" she says";她说你好\n'),
        ("a.json", json.dumps([{"en": en, "zh": zh} for en, zh in TRANSLATIONS.items()], indent=1)),
        ("a.jsonl", "".join(json.dumps({"ZH": zh, "en": en, "id": 1}) + "\n" for en, zh in TRANSLATIONS.items())),
    ],
)
def test_every_form_gives_the_same_translations(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n\r\n").encode("utf-8-sig")))
    for saved in (name, f"{name}.gz"):
        assert read_translations(tmp_path / saved, "en", "zh") == TRANSLATIONS


def test_a_sentence_that_spells_a_language_is_no_header(tmp_path):
    (tmp_path / "a.tsv").write_text("Hi.\tHi.\nNo.\tNein.\n")
    assert read_translations(tmp_path / "a.tsv", "en", "de") == {"Hi.": "Hi.", "No.": "Nein."}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", "en\tde\na dog\tein Hund\n", "line 1: the header must name en and zh"),
        ("a.tsv", TSV + "a cat 猫\n", "line 3: expected 2 cells"),
        ("a.csv", CSV + "a cat, black,黑猫\n", "line 3: expected 2 cells"),
        ("a.csv", CSV + '"a cat,猫\n', "line 3: a quote is unclosed"),
        ("a.jsonl", '{"en": "a dog", "de": "ein Hund"}', "line 1: expected one object with text in en and zh"),
        ("a.jsonl", '{"en": "a dog"', "line 1: not valid JSON"),
        ("a.csv", "en,zh\n", "holds no translations"),
        ("a.tsv", "", "holds no translations"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(ReelcapError, match=f"{name}.*{cause}"):
        read_translations(tmp_path / name, "en", "zh")
