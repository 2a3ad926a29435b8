"""The text that a model trains on is the text that was written, within limits that follow it."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest
import torch

import reelcap
from reelcap import ReelcapError
from reelcap.base.task import Task
from reelcap.base.text.tokenizer import END, UNKNOWN, Tokenizer
from reelcap.datasets.examples import references_of, stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.evaluation import scored_examples
from reelcap.inference.prediction import predict
from reelcap.training.config.loading import load_recipe, packaged_recipes, parse_overrides
from reelcap.training.run.model import trainable_model
from support import CPU, loader, plan, prepare, train_here

RELEASED = Path(__file__).parents[1] / "released" / "format-1"
CHARGED = "50% charged at -5 °C, costs 1,000,000."
SMALL = {"model.width": 4, "scst.steps": 0}


def build(folder, rows):
    """Shards with a training clip for each row, and features that mean nothing."""
    names = [f"clip{number}" for number in range(len(rows))]
    np.savez(folder / "features.npz", **dict.fromkeys(names, np.eye(2, 4)))
    records = ({"id": name, "media": name, "split": "train"} | row for name, row in zip(names, rows, strict=True))
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    reelcap.build_shards(folder / "rows.jsonl", features=folder / "features.npz", out=folder / "shards", quiet=True)
    return folder / "shards"


def captioned(folder, captions, lang="en"):
    return build(folder, [{"captions": {lang: [caption]}} for caption in captions])


def trained_on(run):
    """The captions in a batch of every training clip, as far as the loss sees them."""
    model, shards = trainable_model(run), ShardFolder(run.data)
    stream = loader(shards, model, shards.manifest.counts()["train"], 5)
    (batch,) = stream.batches(range(1), 0, 1, CPU)
    assert all(tokens[-1] == END and UNKNOWN not in tokens for tokens in batch.references.sentences.lists())
    return {model.processor.tokenizer.decode(tokens) for tokens in batch.references.sentences.lists()}


def words(count, first=0):
    return " ".join(f"w{number}" for number in range(first, first + count))


@pytest.mark.parametrize("tokenizer", ["shards", "subword", "word", "character"])
def test_numbers_signs_and_units_reach_the_loss(tmp_path, tokenizer):
    written = {
        CHARGED: "50% charged at -5 °c costs 1,000,000",
        "$5, #1, 3:2, C++ and C# (at 12:30)!": "$5 #1 3:2 c++ and c# at 12:30",
        'He is 5\'10", says "Route 66".': "he is 5'10\" says route 66",
        "10–20 km/h, 5%-10%, 3 - 4, .5 mm, -$2 -- ±1‰": "10–20 km/h 5%-10% 3 - 4 .5 mm -$2 ±1‰",
    }
    run = prepare(captioned(tmp_path, written), tmp_path / "run", SMALL | {"data.tokenizer": tokenizer}, "nic-small")
    assert trained_on(run) == set(written.values())


@pytest.mark.parametrize("tokenizer", ["word", "character"])
@pytest.mark.parametrize(
    ("lang", "caption", "word"),
    [
        ("Chinese", "温度是-5°c电量50%", "电量"),
        ("ja", "男性がギターを弾く", "ギター"),
        ("th", "ผู้ชายกำลังเล่นกีตาร์ บนเวที 50%", "กีตาร์"),
        ("en", "បុរសម្នាក់កំពុងលេងហ្គីតា", "ហ្គីតា"),
    ],
)
def test_scripts_without_spaces_have_words_and_come_back_as_written(tmp_path, lang, caption, word, tokenizer):
    overrides = SMALL | {"data.tokenizer": tokenizer, "model.semantics": "tags", "model.heads": 1}
    run = prepare(captioned(tmp_path, [caption], lang), tmp_path / "run", overrides, "xlsnet-tiny")
    assert trained_on(run) == {caption} and word in run.card.processor["tags"]
    assert (f"▁{word}" in trainable_model(run).processor.tokenizer.pieces()) == (tokenizer == "word")


def test_a_pretrained_tokenizer_gets_the_text_as_written(tmp_path, language_models):
    pair = {"en": f"The iPhone is {CHARGED}", "de": "Das „iPhone“ ist zu 50 % geladen!"}
    shards = build(tmp_path, [{"captions": {"en": [pair["en"]]}, "pairs": [pair]}])
    overrides = {"model.language": language_models["gpt2"], "data.lang": "en"}
    assert trained_on(prepare(shards, tmp_path / "captioner", overrides, "vlm-tiny")) == {pair["en"]}
    overrides |= {"data.source_lang": "en", "data.lang": "de"}
    model = trainable_model(prepare(shards, tmp_path / "translator", overrides, "vlm-tiny"))
    for mask, kept in ((0, pair["en"]), (1, "The is at")):
        assert (
            model.processor.source_tokenizer.decode(
                model.processor.encode_source(pair["en"], mask, np.random.default_rng(0))
            )
            == kept
        )


def test_no_packaged_recipe_brings_a_limit_that_could_lose_text():
    for name in set(packaged_recipes()) - {"finetune"}:
        data = load_recipe(name).data
        assert (data.min_count, data.max_vocabulary, data.max_tokens) == (None, None, None), name


def test_long_captions_and_rare_words_are_kept_also_in_fine_tuning(tmp_path):
    captions = [words(300), words(20, 300), "a dog"]
    shards = captioned(tmp_path, captions)
    assert trained_on(prepare(shards, tmp_path / "new", SMALL, "nic-small")) == set(captions)
    old = {"start_from": str(RELEASED / "models" / "chinese"), "scst.steps": 0}
    tuned = prepare(RELEASED / "feature-shards", tmp_path / "tuned", old, "finetune")
    assert "一块红色电池充到50%" in trained_on(tuned) and tuned.card.max_tokens == 24


def test_a_large_vocabulary_drops_only_words_that_are_rare_and_make_little_of_the_text():
    spelt = [*map("".join, product(ascii_lowercase, repeat=4))]  # without digits, which would keep a word
    common, rare = " ".join(spelt[:2500]), " ".join(spelt[2500:2600])
    assert len(Tokenizer.train([common] * 4 + [rare] * 3, "word")) == 4 + 2500
    assert len(Tokenizer.train([common] * 3 + [rare], "word")) == 4 + 2500
    assert len(Tokenizer.train([common, rare], "word")) == 4 + 2600
    assert len(Tokenizer.train([" ".join(spelt[:20_000])] * 4, "word")) > 18_000


def test_a_long_sentence_to_translate_is_read_to_its_end(tmp_path):
    pair = {"en": words(600), "de": words(70)}
    run = prepare(
        build(tmp_path, [{"pairs": [pair]}]), tmp_path / "run", SMALL | {"data.tokenizer": "word"}, "cta-small"
    )
    model = trainable_model(run)
    assert model.processor.source_tokenizer.decode(model.processor.encode_source(pair["en"], 0, None)) == pair["en"]
    assert trained_on(run) == {pair["de"]}


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"data.max_tokens": 16}, "84% of the training text .* leave out data.max_tokens, or set it to 101"),
        ({"data.max_vocabulary": 30}, "70% of the training text .* leave out data.min_count and data.max_vocabulary"),
    ],
)
def test_limits_that_discard_most_of_the_text_are_refused_when_the_run_is_planned(tmp_path, limit, message):
    with pytest.raises(ReelcapError, match=message):
        plan(captioned(tmp_path, [words(100)]), tmp_path / "run", limit, "nic-small")


@pytest.mark.parametrize("tokenizer", ["shards", "word"])
def test_a_new_run_on_shards_of_format_1_gets_the_right_text(tmp_path, tokenizer):
    run = prepare(RELEASED / "feature-shards", tmp_path, SMALL | {"data.tokenizer": tokenizer}, "nic-small")
    long = "the red battery #1 of 1,000 costs $5" + " and it is still there" * 3
    assert {"a red battery is 50% charged at -5 °c", long} < trained_on(run)


def test_any_spelling_finds_a_language_in_shards_of_format_1(tmp_path):
    data = RELEASED / "feature-shards"
    run = plan(data, tmp_path, {"data.lang": "zh_CN"}, "nic-small")
    assert run.rewards()(["synthetic-00"], ["电池是红色"], [True], [["电池是红色"]])[0, 0] == 10
    assert plan(data, tmp_path, {"data.lang": "cn"}, "cta-tiny").card.source_lang == "english"
    assert len(stored_examples(ShardFolder(data), "test", Task("zh", "en"))) == 2
    assert load_recipe("nic", parse_overrides(["data.lang=no"])).data.lang == "no"
    media, translator = RELEASED / "inputs" / "synthetic-00.png", RELEASED / "models" / "translator"
    assert reelcap.caption(RELEASED / "models" / "frames", media, translator=translator, lang="zho")[0].startswith(
        "一块"
    )


def test_a_model_of_format_1_is_scored_against_references_in_another_spelling(tmp_path):
    captions = {"synthetic-10": "电池是绿色的", "synthetic-11": "电池是蓝色的"}
    rows = ({"id": clip, "media": clip, "captions": {"zh-CN": [text]}} for clip, text in captions.items())
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model, data = RELEASED / "models" / "chinese", RELEASED / "feature-shards"
    scores = reelcap.evaluate(model, data=data, references=tmp_path / "a.jsonl", meteor=False).scores
    assert scores.cider == pytest.approx(1000)


def test_half_of_a_language_is_not_trained_on_without_the_other(tmp_path):
    data = shutil.copytree(RELEASED / "feature-shards", tmp_path / "shards")
    manifest = json.loads((data / "manifest.json").read_bytes())
    manifest["tokenizers"]["en"] = manifest["tokenizers"]["english"]
    (data / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ReelcapError, match="holds english and en as separate languages: run `reelcap shards build`"):
        plan(data, tmp_path / "run", {}, "nic-small")


def test_a_run_of_today_does_not_resume_with_a_limit_that_was_taken_away(tmp_path, process_group):
    data, overrides = RELEASED / "feature-shards", SMALL | {"xe.steps": 1}
    train_here(data, tmp_path, overrides | {"data.max_tokens": 20}, recipe="nic-small")
    with pytest.raises(ReelcapError, match=r"data\.max_tokens was 20, now None"):
        prepare(data, tmp_path, overrides, "nic-small")


def test_rare_numbers_signs_and_units_stay_in_a_large_vocabulary_of_words():
    common = " ".join(map("".join, product("abcdefghijklmn", repeat=3)))
    rare = "it weighs 7.25 kg at -5 °c ± 3% or $1,000"
    captions = [common] * 4 + [rare]
    for tokenizer in (Tokenizer.train(captions, "word"), Tokenizer.train(["a dog"], "word").extended(captions)):
        known = [token for token in tokenizer.tokens(rare) if token != UNKNOWN]
        assert tokenizer.decode(known) == "7.25 kg -5 °c ± 3% $1,000"
    assert len(Tokenizer.train(captions, "word", min_count=4)) == 4 + 14**3


@pytest.mark.parametrize(("limit", "written"), [(None, 21), (90, 90)])
def test_an_outlier_is_trained_on_whole_and_does_not_set_how_far_a_loop_runs(tmp_path, limit, written):
    captions = [words(10, first) for first in range(30)] + [words(80)]
    overrides = SMALL | {"data.max_tokens": limit, "decode.beam": 1}
    run = prepare(shards := captioned(tmp_path, captions), tmp_path / "run", overrides, "nic-small")
    assert trained_on(run) == set(captions)
    model = trainable_model(run)
    with torch.no_grad():
        model.policy.captioner.words.bias[END + 1] = 1e4  # it never ends
    items = stored_examples(ShardFolder(shards), "train", Task("en"))[:1]
    for samples in (0, 2):
        (caption,) = predict(model, ShardFolder(shards), items, model.card.decode.with_samples(samples))
        assert len(caption.split()) == written


def test_a_resumed_run_warns_of_cut_text_without_tokenizing_it_again(tmp_path, monkeypatch):
    shards, overrides = captioned(tmp_path, [words(20), "a dog"]), SMALL | {"data.max_tokens": 16}
    prepare(shards, tmp_path / "run", overrides, "nic-small")
    monkeypatch.setattr("reelcap.base.text.tokenizer.prepared", lambda *_: pytest.fail("text was tokenized"))
    for _ in range(2):
        (warning,) = prepare(shards, tmp_path / "run", overrides, "nic-small").text_warnings
        assert warning.startswith("1 of the 2 training sentences are cut short at 16 tokens")


def test_references_find_the_ids_that_shards_of_format_1_hold_as_written(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("media,caption\n./clip0,a dog\nclip1,a cat")
    shards = ShardFolder(captioned(tmp_path, ["one", "two"]))
    clips = [replace(clip, id=f"./{clip.id}") for clip in shards.clips("train")]
    monkeypatch.setattr(shards, "clips", lambda split: clips)
    items = scored_examples(shards, "train", Task("en"), [tmp_path / "a.csv"])
    assert references_of(items) == {"./clip0": ["a dog"], "./clip1": ["a cat"]}
