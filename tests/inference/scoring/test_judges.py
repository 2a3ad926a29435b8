"""Scores by pretrained models equal those of transformers' own path."""

import csv
import gzip
import json
import math

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn import functional as F

import reelcap
from language_models import tokenizer, towers
from reelcap import ReelcapError
from reelcap.datasets.media.loading import load_whole_frames
from reelcap.eval.metrics.clip_score import clip_score, mean_direction, ref_clip_score, self_retrieval
from reelcap.models.judges.language import FluencyModel
from reelcap.models.judges.matching import Matcher

CAPTIONS = {"0.png": "A red circle", "1.png": "a blue square moves", "2.png": "the green triangle"}
REFERENCES = {
    "0.png": ["a red square", "the circle is red"],
    "1.png": ["a blue square"],
    "2.png": ["a yellow circle", "green"],
}


@pytest.fixture
def files(tmp_path):
    for seed, name in enumerate(CAPTIONS):
        pixels = np.random.default_rng(seed).integers(0, 256, (3, 5, 3), np.uint8)
        Image.fromarray(pixels).resize((60, 40)).save(tmp_path / name)
    rows = {"p.csv": CAPTIONS.items(), "r.csv": [(name, text) for name, own in REFERENCES.items() for text in own]}
    for name, own in rows.items():
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([("id" if name == "p.csv" else "media", "caption"), *own])
    return tmp_path


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.CLIPConfig(**towers(end=2))
    folder, pictures = tmp_path_factory.mktemp("clip"), transformers.CLIPImageProcessor(size=32, crop_size=32)
    for part in (transformers.CLIPModel(config), pictures, tokenizer()):
        part.save_pretrained(folder)
    return str(folder)


def score(files, **options):
    scores = reelcap.score(files / "p.csv", files / "r.csv", meteor=False, per_clip=files / "each.jsonl", **options)
    return scores, read_rows(files / "each.jsonl")


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@torch.no_grad()
def embedded(name, pictures, texts):
    model, is_siglip = transformers.AutoModel.from_pretrained(name), "siglip" in name
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(pictures, return_tensors="pt").pixel_values
    padding = {"padding": "max_length", "max_length": 8} if is_siglip else {}
    outputs = [model(tokenizer()(text, return_tensors="pt", **padding).input_ids, pixels) for text in texts]
    return outputs[0].image_embeds, torch.cat([output.text_embeds for output in outputs])


@pytest.mark.parametrize(("family", "shift"), [("siglip", 0.2), ("clip", 0)])
def test_picture_scores_follow_the_librarys_model(request, files, family, shift):
    name = request.getfixturevalue(family)
    scores, rows = score(files, media=files, clip_model=None if family == "siglip" else name)
    pictures = [Image.open(files / clip) for clip in CAPTIONS]
    for at, (row, (clip, caption)) in enumerate(zip(rows, CAPTIONS.items(), strict=True)):
        seen, (written, *wanted) = embedded(name, pictures, [caption.lower(), *REFERENCES[clip]])
        match = 2.5 * max(0, float(seen[at] @ written) + shift)
        cosine = max(0, float(torch.cosine_similarity(written, sum(wanted), dim=0)))
        assert row["id"] == clip and row["clip_score"] == pytest.approx(100 * match, abs=1e-3)
        assert row["ref_clip_score"] == pytest.approx(200 * match * cosine / (match + cosine), abs=1e-3)
        assert row["self_retrieval"] == ((seen @ written).argmax() == at)
    for key in ("cider", "clip_score", "ref_clip_score", "self_retrieval"):
        assert getattr(scores, key) == pytest.approx(np.mean([row[key] for row in rows]))
    assert scores.ref_clip_score > 0 and scores.signature.endswith(f"|clip:{name.rpartition('/')[2]}")


def test_the_formulas():
    pictures, captions = np.eye(3)[[0, 1, 1, 2]], np.array([[0.6, 0.8, 0], [0, 1, 0], [0, -1, 0], [0, 0, 0]])
    assert clip_score(captions, pictures, 0.2) == pytest.approx([2, 3, 0, 0])
    assert ref_clip_score(np.array([1, 0, 1, 0]), captions, pictures) == pytest.approx([0.75, 0, 0, 0])
    assert mean_direction(pictures[:3]) == pytest.approx([0.2**0.5, 0.8**0.5, 0])
    assert mean_direction(captions[1:]).tolist() == [0, 0, 0]
    assert self_retrieval(captions, pictures).tolist() == [False, True, False, False]


def test_every_part_of_a_long_caption_counts(siglip):
    matcher, sentences = Matcher(siglip), ["a red circle moves left.", "then the square is blue."]
    whole, first, second, empty = matcher.embed_texts([" ".join(sentences), *sentences, " "])
    assert whole == pytest.approx((first + second) / np.linalg.norm(first + second), abs=1e-6) and not empty.any()
    for unbroken in ("a red circle " * 9, "狗" * 30):
        one, other = matcher.embed_texts([f"{unbroken}up", f"{unbroken}down"])
        assert np.linalg.norm(one) == pytest.approx(1) and not np.allclose(one, other, atol=1e-4)


@torch.no_grad()
def test_perplexity_follows_the_librarys_loss(files, language_models):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def loss(text):
        tokens = torch.tensor([[1, *tokenizer()(f"{text.capitalize()}.").input_ids]])
        return model(tokens, labels=tokens).loss.item()

    scores, rows = score(files, fluency=True)
    assert [math.log(row["perplexity"]) for row in rows] == pytest.approx(list(map(loss, CAPTIONS.values())), abs=1e-4)
    assert math.log(scores.reference_perplexity) == pytest.approx(
        np.mean([loss(own[0]) for own in REFERENCES.values()])
    )
    plain, written, long = FluencyModel("distilbert/distilgpt2").losses(["a red circle", "A Red circle! ", "up " * 199])
    tokens = torch.tensor([[1, *tokenizer()("Up" + " up" * 198 + ".").input_ids]])
    logits = torch.cat([model(window).logits[0] for window in tokens[:, :-1].split(128, 1)])
    assert plain == pytest.approx(written) and long == pytest.approx(F.cross_entropy(logits, tokens[0, 1:]).item())


def test_a_caption_without_words_gains_nothing(files, siglip, language_models):
    (files / "p.csv").write_text("id,caption\n0.png,a red circle\n1.png,...\n2.png,\n")
    for _ in range(2):  # its own file may be replaced
        options = {"media": files, "fluency": True, "per_clip": files / "each.jsonl.gz"}
        scores = reelcap.score(files / "p.csv", files / "r.csv", meteor=False, **options)
    said, *silent = map(json.loads, gzip.decompress((files / "each.jsonl.gz").read_bytes()).splitlines())
    assert [(row["clip_score"], row["ref_clip_score"], row["perplexity"]) for row in silent] == [(0, 0, None)] * 2
    assert scores.perplexity == pytest.approx(said["perplexity"])


def test_a_part_of_a_video_is_scored_by_its_own_frames(clips, siglip, tmp_path):
    video, spans, matcher = "synthetic-val-0000.mp4", [(0, 0.4), (0.4, 0.8)], Matcher(siglip)
    rows = "".join(f"{video},a red circle,{start},{end}\n" for start, end in spans)
    for name in ("p.csv", "r.csv"):
        (tmp_path / name).write_text(f"media,caption,start,end\n{rows}")
    seen = matcher.embed_clips([load_whole_frames(clips / video, count=4, longest=1024, span=span) for span in spans])
    expected = 250 * (seen @ matcher.embed_texts(["a red circle"])[0] + 0.2)
    assert [row["clip_score"] for row in score(tmp_path, media=clips)[1]] == pytest.approx(expected, abs=1e-4)
    assert expected.min() > 0 and np.ptp(expected) > 1e-3


def test_predictions_and_scores_do_not_share_a_file(model_folder, feature_shards, tmp_path):
    (tmp_path / "sub").mkdir()
    with pytest.raises(ReelcapError, match="a file each"):
        reelcap.evaluate(model_folder, data=feature_shards, predictions=tmp_path / "a", per_clip=tmp_path / "sub/../a")


def test_evaluate_scores_each_clip_by_its_own_frames(cli, model_folder, feature_shards, clips, siglip, tmp_path):
    options = "--media", clips, "--no-meteor", "--per-clip", tmp_path / "each.jsonl"
    status, shown = cli("evaluate", model_folder, "--data", feature_shards, "--predictions", tmp_path / "p", *options)
    rows, captions = read_rows(tmp_path / "each.jsonl"), json.loads((tmp_path / "p").read_text())
    assert status == 0 and "with references" in shown.out and len(rows) == 6
    written = Matcher(siglip).embed_texts([row["caption"] for row in captions])
    for row, vector in zip(rows, written, strict=True):
        frames = load_whole_frames(clips / f"{row['id']}.mp4", count=4, longest=1024)
        seen = F.normalize(embedded(siglip, list(map(Image.fromarray, frames)), ["a"])[0].mean(0), dim=0)
        assert row["clip_score"] == pytest.approx(250 * max(0, seen.numpy() @ vector + 0.2), abs=1e-3)
    (tmp_path / "p").rename(tmp_path / "p.json")
    assert cli("score", tmp_path / "p.json", clips / "captions.jsonl", *options)[1].out == shown.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_model": "any"}, "give their folder as --media"),
        ({"media": "elsewhere"}, "lacks 3 of the 3 scored files, such as 0.png"),
        ({"media": ".", "lang": "de"}, "only English: give --clip-model a model that knows de"),
        ({"fluency": True, "lang": "de"}, "only English: give --fluency-model"),
        ({"media": ".", "clip_model": "openai-community/gpt2"}, "lacks a picture or a text tower"),
        ({"fluency_model": "google/flan-t5-small"}, "cannot score fluency with google/flan-t5-small"),
        ({"per_clip": "r.csv"}, "r.csv exists, and would be lost"),
    ],
)
def test_mistakes_are_named(files, language_models, monkeypatch, options, message):
    monkeypatch.chdir(files)
    with pytest.raises(ReelcapError, match=message):
        reelcap.score("p.csv", "r.csv", meteor=False, **options)


def test_a_broken_picture_is_named(files, siglip):
    (files / "1.png").write_text("not a picture")
    with pytest.raises(ReelcapError, match=r"1\.png: "):
        score(files, media=files)
