import io
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers

from reelcap import ReelcapError, TranslationModel
from reelcap.inference.pivot.translators import open_translator, translator_identity

SENTENCES = ["a dog runs", "two men play in the park", "a cat runs", "a man sings", "a dog runs", "the red ball moves"]
LETTERS = [*"▁abcdefghijklmnopqrstuvwxyzEFGRS:"]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
MARKS = [">>fra<<", ">>cmn_Hans<<", ">>cmn_Hant<<"]
# Weights this large make what is written depend on what was read.
SIZES = {"d_model": 16, "init_std": 1.0, "max_position_embeddings": 128}
SIZES |= {
    f"{side}_{part}": size
    for side in ("encoder", "decoder")
    for part, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
}


def spelling_files(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LETTERS[1:]), model_writer=model, model_type="char", minloglevel=2
    )
    (folder / "letters.spm").write_bytes(model.getvalue())
    (folder / "letters.json").write_text(json.dumps({t: at for at, t in enumerate([*SPECIAL, *LETTERS, *MARKS])}))
    return str(folder / "letters.spm"), str(folder / "letters.json")


def save_model(family, folder, **marian):
    """A model with random weights and the family's real tokenizer, which spells."""
    torch.manual_seed(0)
    scored = [(token, -1.0) for token in SPECIAL + LETTERS]
    if family == "t5":
        tokenizer = transformers.T5Tokenizer(scored[1:], extra_ids=0)
        tasks = {"translation_en_to_de": {"prefix": "to German: ", "num_beams": 2}}
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "initializer_factor": 5.0}
        config = transformers.T5Config(**sizes, decoder_start_token_id=0, task_specific_params=tasks)
    elif family == "marian":
        pieces, vocabulary = spelling_files(folder)
        tokenizer = transformers.MarianTokenizer(pieces, pieces, vocabulary, **marian)
        ids = {"pad_token_id": 1, "decoder_start_token_id": 1, "eos_token_id": 2, "forced_eos_token_id": 2}
        config = transformers.MarianConfig(**SIZES, **ids, decoder_vocab_size=len(tokenizer))
    elif family == "m2m100":
        tokenizer = transformers.M2M100Tokenizer(*reversed(spelling_files(folder)))
        config = transformers.M2M100Config(**SIZES)
    elif family == "nllb":
        tokenizer = transformers.NllbTokenizer({token: at for at, (token, _) in enumerate(scored)})
        config = transformers.M2M100Config(**SIZES)
    else:
        tokenizer = {"mbart": transformers.MBartTokenizer, "mbart50": transformers.MBart50Tokenizer}[family](scored)
        config = transformers.MBartConfig(**SIZES, decoder_start_token_id=2)
    config.vocab_size = 1 + max([*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_code_to_id", {}).values()])
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    model.generation_config.do_sample = True  # to be overruled
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize(
    ("family", "lang", "prefix", "codes", "option"),
    [
        ("marian", "de", "", None, None),
        ("marian", "fr", ">>fra<< ", None, None),
        ("marian", "zh", ">>cmn_Hans<< ", None, None),
        ("marian", "zh-TW", ">>cmn_Hant<< ", None, None),
        ("t5", "de", "to German: ", None, None),
        ("t5", "es", "translate English to Spanish: ", None, None),
        ("m2m100", "zh", "", ("en", "__zh__"), "forced_bos_token_id"),
        ("nllb", "zh", "", ("eng_Latn", "zho_Hans"), "forced_bos_token_id"),
        ("nllb", "swh_Latn", "", ("eng_Latn", "swh_Latn"), "forced_bos_token_id"),
        ("mbart50", "zh", "", ("en_XX", "zh_CN"), "forced_bos_token_id"),
        ("mbart", "de", "", ("en_XX", "de_DE"), "decoder_start_token_id"),
    ],
)
@pytest.mark.slow
def test_batches_give_what_transformers_writes_for_one_sentence(
    family, lang, prefix, codes, option, tmp_path, monkeypatch
):
    model, tokenizer = save_model(family, tmp_path, **({} if prefix else {"target_lang": "deu"}))
    options = {"num_beams": 2} if prefix == "to German: " else {}
    if codes:
        tokenizer.src_lang, options[option] = codes[0], tokenizer.convert_tokens_to_ids(codes[1])
    expected = []
    for sentence in SENTENCES:
        inputs = tokenizer(prefix + sentence, return_tensors="pt")
        limit = 3 * inputs.input_ids.shape[1] + 16
        (written,) = model.generate(**inputs, **options, do_sample=False, max_length=limit)
        written = written[2:] if option == "forced_bos_token_id" else written
        expected.append(" ".join(tokenizer.decode(written, skip_special_tokens=True).split()))
    assert len(set(expected)) > 1
    monkeypatch.setattr("reelcap.models.pretrained.translator.BATCH_SENTENCES", 2)
    translator = open_translator(tmp_path, "en", lang)
    assert translator.lang == {"zh-TW": "zh-hant", "swh_Latn": "sw"}.get(lang, lang.lower())
    assert translator.translate([*SENTENCES, " "]) == [*expected, ""]
    assert translator.translate([]) == []


def refusal(name, lang="de", source_lang="en"):
    with pytest.raises(ReelcapError) as caught:
        open_translator(name, source_lang, lang)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize(
    ("family", "lang", "cause"),
    [
        ("t5", None, "--lang"),
        ("t5", "en", "in en already"),
        ("t5", "zh", "lacks the script of zh"),
        ("t5", "xx", "no task for en to xx"),
        ("nllb", "xx", "no language xx"),
        ("marian", "zh", "translates en to de, not en to zh"),
    ],
)
def test_languages_that_a_model_cannot_write_are_refused(family, lang, cause, tmp_path):
    save_model(family, tmp_path, source_lang="en", target_lang="de")
    assert cause in refusal(tmp_path, lang)


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize(("target", "cause"), [("zho", "translates en to zh, not en to de"), ("mul", "no language de")])
def test_a_marian_model_with_long_language_names_is_checked_too(target, cause, tmp_path):
    save_model("marian", tmp_path, source_lang="eng", target_lang=target)
    assert cause in refusal(tmp_path, "de")


def test_a_sentence_too_long_for_the_model_is_refused(tmp_path):
    save_model("nllb", tmp_path)
    with pytest.raises(ReelcapError, match="reads 128 tokens"):
        open_translator(tmp_path, "en", "de").translate(["a dog " * 50])


@pytest.mark.parametrize("damage", ["cut weights", "lost weights", "no tokenizer", "own code", "not seq2seq"])
def test_a_model_that_cannot_be_loaded_gives_one_line(damage, tmp_path):
    model, _ = save_model("t5", tmp_path)
    if damage == "cut weights":
        (tmp_path / "model.safetensors").write_bytes(b"cut")
    elif damage == "lost weights":
        model.save_pretrained(tmp_path, state_dict={k: v for k, v in model.state_dict().items() if ".q." not in k})
    elif damage == "no tokenizer":
        for file in tmp_path.glob("tokenizer*"):
            file.unlink()
    elif damage == "own code":
        (tmp_path / "own.py").write_text("raise SystemExit('it ran')")
        classes = {"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"}
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    else:
        (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert f"cannot load translator {tmp_path}" in refusal(tmp_path)


def test_names_that_are_no_translator(tmp_path):
    assert "cannot load translator nobody/nothing" in refusal("nobody/nothing")  # the tests' hub is offline
    assert "does not exist" in refusal("mistyped.tsv")
    assert "does not exist" in refusal(tmp_path / "gone")
    assert "is not a translator" in refusal(tmp_path)


def test_a_hub_name_loads_and_its_commit_is_its_identity(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    save_model("t5", tmp_path)
    repository, commit = Path(HF_HUB_CACHE) / "models--tests--tiny-t5", "1" * 40
    shutil.copytree(tmp_path, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    by_name, by_folder = (open_translator(name, "en", "de") for name in ("tests/tiny-t5", tmp_path))
    assert by_name.translate(SENTENCES[:1]) == by_folder.translate(SENTENCES[:1])
    assert translator_identity("tests/tiny-t5") == f"tests/tiny-t5@{commit}"
    assert translator_identity(repository / "snapshots" / commit) == translator_identity(tmp_path)


def test_a_ready_file_is_looked_up_exactly_and_then_as_a_captioner_writes(tmp_path):
    path = tmp_path / "ready.tsv"
    path.write_text("en\tzh\nA dog runs.\t狗在跑\nA dog runs!\t狗跑啊\n", encoding="utf-8")
    translator = open_translator(path, "en", "zh")
    assert translator.translate(["A dog runs!", "a dog runs", ""]) == ["狗跑啊", "狗在跑", ""]
    with pytest.raises(ReelcapError, match="lacks 2 of 3 sentences, such as 'a cat'"):
        translator.translate(["a cat", "a dog runs", "a cat", "a cow"])
    assert "--lang" in refusal(path, None)


@pytest.mark.slow
def test_a_reelcap_model_knows_its_languages(text_translator, model_folder):
    translator = open_translator(text_translator, "en", None)
    assert translator.lang == "de"
    assert translator.translate(SENTENCES) == TranslationModel(text_translator).translate(SENTENCES)
    with pytest.raises(ReelcapError, match="translates en to de, not en to fr"):
        open_translator(text_translator, "en", "fr")
    with pytest.raises(ReelcapError, match="captions, and does not translate"):
        open_translator(model_folder, "en", "de")
