"""Translation, its controls, the serial route and the n best captions."""

import json
import math
import shutil

import numpy as np
import pytest
import sacrebleu

import reelcap
from reelcap.base.task import Task
from reelcap.datasets.examples import stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import with_shuffled_clips
from reelcap.models.card import ModelCard
from support import CPU, train_here

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def events(process_group, tmp_path_factory):
    """Shards of synthetic clips whose translation needs the order of events, and CTA trained on them."""
    from synthetic_events import write_event_set

    folder = tmp_path_factory.mktemp("events")
    write_event_set(folder, {"train": 216, "val": 2, "test": 40})
    reelcap.build_shards(folder / "captions.jsonl", media=folder, out=folder / "shards", encoder="tiny", frames=2)
    overrides = {"xe.steps": 200, "xe.lr": 0.01, "xe.batch_clips": 16, "xe.warmup": 20, "xe.validate_every": 200}
    train_here(folder / "shards", folder / "run", overrides | {"scst.steps": 0}, recipe="cta-tiny")
    return folder


def pairs_of(shards, split="test"):
    return {clip.id: clip.pairs[0] for clip in ShardFolder(shards).clips(split)}


def test_cta_learns_the_order_of_events_and_the_controls_show_it(events):
    def right_order(**controls):
        written = reelcap.evaluate(events / "run/model", data=events / "shards", meteor=False, **controls).captions
        pairs = pairs_of(events / "shards")
        return sum(written[clip].split()[3][:3] == pair["de"].split()[3][:3] for clip, pair in pairs.items())

    assert right_order() >= 36 and right_order(shuffle=True) <= 28


def test_translate_evaluate_and_sacrebleu_agree(cli, events):
    pairs, model = pairs_of(events / "shards"), events / "run/model"
    options = [
        word for clip, pair in pairs.items() for word in ("--text", pair["en"], "--media", events / f"{clip}.mp4")
    ]
    printed = json.loads(cli("translate", model, *options, "--json")[1].out)
    assert [row["text"] for row in printed] == [pair["en"] for pair in pairs.values()]
    assert all(row["translation"].startswith("Erst erscheint") and row["translation"][-1] == "." for row in printed)
    metric = sacrebleu.BLEU()
    expected = metric.corpus_score([row["translation"] for row in printed], [[pair["de"] for pair in pairs.values()]])
    scores = json.loads(cli("evaluate", model, "--data", events / "shards", "--json", "--no-meteor")[1].out)
    assert scores["sacrebleu"] == pytest.approx(expected.score)
    assert scores["sacrebleu_signature"] == str(metric.get_signature())


def test_a_text_only_model_needs_no_media_and_suffers_from_masking(text_translator, paired_shards):
    assert not (text_translator / "encoder.safetensors").exists()
    assert reelcap.translate(text_translator, ["A red circle and a blue square appear.", " "])[1] == ""
    whole, shuffled, masked = (
        reelcap.evaluate(text_translator, data=paired_shards, split="train", meteor=False, **controls)
        for controls in ({}, {"shuffle": True}, {"mask_source": 1})
    )
    assert whole == shuffled and len(set(whole.captions.values())) > 1 == len(set(masked.captions.values()))


def test_a_translation_is_not_cut_at_the_training_limit(text_translator, tmp_path):
    short = shutil.copytree(text_translator, tmp_path / "short")
    ModelCard.load(short).model_copy(update={"max_tokens": 4}).save(short)
    texts = ["A red circle and a blue square appear, one after the other.", "A green triangle and a red circle appear."]
    whole = reelcap.translate(text_translator, texts)
    assert reelcap.translate(short, texts) == whole and len(whole[0].split()) > 4
    with pytest.raises(reelcap.ReelcapError, match="not UTF-8"):
        reelcap.translate(short, "caf\udce9")


def test_several_pairs_a_clip_in_any_direction_with_masks(paired_clips, process_group, tmp_path):
    records = [json.loads(line) for line in (paired_clips / "captions.jsonl").read_text().splitlines()]
    for number, record in enumerate(records):
        record["pairs"] = [{"zh": f"红色的方块{n}", "vi": f"Hình vuông đỏ {n}."} for n in range(number % 3)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    reelcap.build_shards(tmp_path / "a.jsonl", media=paired_clips, out=tmp_path / "shards", encoder="tiny", frames=1)
    overrides = {"data.source_lang": "zh", "data.mask_source": 0.5, "xe.captions": 2, "xe.steps": 40}
    events = train_here(tmp_path / "shards", tmp_path / "run", overrides | {"xe.validate_every": 40}, recipe="cta-tiny")
    assert all(math.isfinite(event.metrics["loss/triplet"]) for event in events[:40])
    written = reelcap.evaluate(tmp_path / "run/model", data=tmp_path / "shards", meteor=False).captions
    assert list(written)[:3] == ["synthetic-test-0000", "synthetic-test-0001#0", "synthetic-test-0001#1"]
    assert all(text.startswith("Hình vuông đỏ") for text in written.values())

    encode = Model.load(tmp_path / "run/model", CPU).processor.encode_source
    assert encode("红色的方块", 1e-9, np.random.default_rng(0)) == encode("红色的方块", 0, np.random.default_rng(0))

    items = stored_examples(ShardFolder(tmp_path / "shards"), "train", Task("vi", "zh"))
    moves = {
        (own.address[1], other.address[1]) for own, other in zip(items[:9], with_shuffled_clips(items[:9]), strict=True)
    }
    assert all(own != other for own, other in moves) and len(moves) == len(dict(moves)) == len({b for _, b in moves})


def test_the_serial_route_translates_each_caption(cli, model_folder, feature_shards, clips, tmp_path):
    english = reelcap.evaluate(model_folder, data=feature_shards, meteor=False).captions
    chinese = {text: f"第{number}个方块在移动。" for number, text in enumerate(set(english.values()))}
    (tmp_path / "ready.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in chinese.items()))
    lines = (
        json.dumps({"id": clip, "media": clip, "captions": {"zh": [chinese[text]]}}) for clip, text in english.items()
    )
    (tmp_path / "references.jsonl").write_text("\n".join(lines))
    route = "--translator", tmp_path / "ready.tsv", "--lang", "zh", "--json"
    scored = "--data", feature_shards, "--references", tmp_path / "references.jsonl", "--no-meteor"
    scores = json.loads(cli("evaluate", model_folder, *scored, *route)[1].out)
    assert scores["bleu4"] == pytest.approx(100) and "tok:char" in scores["signature"]
    (row,) = json.loads(cli("caption", model_folder, clips / "synthetic-test-0000.mp4", *route)[1].out)
    assert row["caption"] == chinese[english["synthetic-test-0000"]]
    assert "for 5 of the 5 val clips" in cli("evaluate", model_folder, *scored, *route, "--split", "val")[0]


def test_the_best_captions_come_with_probabilities_that_give_their_scores(cli, model_folder, clips):
    clip = clips / "synthetic-test-0000.mp4"
    (row,) = json.loads(cli("caption", model_folder, clip, "--best", 4, "--json")[1].out)
    assert row["caption"] == row["best"][0]["caption"] == reelcap.caption(model_folder, clip, beam=4)[0]
    scores = [candidate["score"] for candidate in row["best"]]
    assert len(scores) == 4 and scores == sorted(scores, reverse=True)
    for candidate in row["best"]:
        tokens, chances = zip(*candidate["tokens"], strict=True)
        assert "".join(tokens) == candidate["caption"].replace(" ", "") + "</s>"
        assert sum(map(math.log, chances)) == pytest.approx(candidate["score"], abs=1e-4)
    assert len(cli("caption", model_folder, clip, "--best", 2)[1].out.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("translate {cta} --text hello", "give one --media"),
        ("translate {captioner} --text hello", "does not translate"),
        ("translate {text} --text " + "é," * 600, "one sentence at a time"),
        ("caption {text} a.mp4", "use `reelcap translate`"),
        ("caption {captioner} a.mp4 --lang zh", "needs a --translator"),
        ("caption {captioner} a.mp4 --best 0", "--best is between"),
        ("caption {captioner} a.mp4 --translator {cta}", "text-only"),
        ("evaluate {captioner} --data {captions} --mask-source 0.5", "for a model that translates"),
        ("evaluate {text} --data {captions}", "no pairs of en and de"),
        ("train cta-tiny --data {captions} --out {tmp}/run", "no training pairs"),
        ("train cta-tiny --data {pairs} --out {tmp}/run data.lang=fr", "de to en, en to de"),
        ("train nic-tiny --data {pairs} --out {tmp}/run data.source_lang=de", "nic captions"),
    ],
    ids=lambda value: value[:50],
)
def test_a_mistake_is_named(
    cli, events, model_folder, text_translator, feature_shards, paired_shards, tmp_path, arguments, message
):
    places = {"cta": events / "run/model", "captioner": model_folder, "text": text_translator, "tmp": tmp_path}
    places |= {"captions": feature_shards, "pairs": paired_shards}
    status, printed = cli(*(word.format(**places) for word in arguments.split()))
    assert status.startswith("error: ") and message in status and not printed.out and not list(tmp_path.iterdir())
