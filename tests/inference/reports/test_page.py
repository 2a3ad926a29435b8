import json
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import reelcap
from reelcap.eval.scores import score_each
from support import train_here

HOSTILE = '</li><script>alert("=1+1")</script><img src=x onerror=alert(1)>{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.slow
def test_the_page_holds_the_scores_and_keeps_text_as_text(model_folder, clips, timm_encoder, tmp_path):
    records = [json.loads(line) for line in (clips / "captions.jsonl").read_text().splitlines()]
    for record in records:
        record["id"] += HOSTILE
        record["captions"]["en"].append(HOSTILE)
    (tmp_path / "a.json").write_text(json.dumps(records))
    reelcap.build_shards(tmp_path / "a.json", media=clips, out=tmp_path / "s", encoder=timm_encoder, frames=3)
    (odd_name := tmp_path / "<script>").symlink_to(model_folder)
    for _ in range(2):  # a report may replace a report
        scores = reelcap.report([model_folder, odd_name], data=tmp_path / "s", out=tmp_path / "r.html", clips=0)
    page, evaluation = Page(tmp_path / "r.html"), reelcap.evaluate(model_folder, data=tmp_path / "s", meteor=False)
    assert [own.cider for own in scores.values()] == [evaluation.scores.cider] * 2
    assert f"{evaluation.scores.cider:.1f} " in page.texts and "[+0.0, +0.0]" in page.texts
    assert page.texts.count(HOSTILE) == 5 and str(odd_name) in page.texts and "within noise" in page.texts
    assert "script" not in dict(page.tags)
    assert [own["src"][:23] for _, own in page.tags if "src" in own] == ["data:image/jpeg;base64,"] * 5
    references = {record["id"]: record["captions"]["en"] for record in records}
    each = score_each(evaluation.captions, references, meteor=False).by_clip()
    (left_out,) = each.keys() - set(page.texts)
    assert each[left_out]["cider"] == max(own["cider"] for own in each.values())


@pytest.mark.slow
def test_a_translation_is_shown_with_its_source(text_translator, paired_shards, tmp_path):
    (scores,) = reelcap.report(text_translator, data=paired_shards, out=tmp_path / "r.html").values()
    texts = Page(tmp_path / "r.html").texts
    assert {"To translate: ", "sacreBLEU", f"{scores.sacrebleu:.1f} "} <= set(texts)


def test_a_run_is_shown_as_its_two_stages_with_their_faults_marked(
    feature_shards, process_group, tmp_path, monkeypatch
):
    train_here(feature_shards, tmp_path / "run", {"xe.steps": 1, "scst.steps": 1}, recipe="nic-tiny")
    written = iter(
        [
            ["a cat", "a dog", "two men", "one cow", "an owl", "a circles are moving"],
            [f"{subject} talking loudly" for subject in ("men", "we", "people")] + ["ok"] * 3,
        ]
    )
    monkeypatch.setattr("reelcap.inference.reports.page.predict", lambda *_: next(written))
    scores = reelcap.report(tmp_path / "run", data=feature_shards, out=tmp_path / "r.html")
    assert list(scores) == [str(tmp_path / "run" / "stages" / stage) for stage in ("xe", "scst")]
    texts = [text for text in Page(tmp_path / "r.html").texts if text.strip()]
    marks = {before: text for before, text in pairwise(texts) if text.startswith(("broken", "generic"))}
    assert marks.pop("a circles are moving") == "broken" and marks.pop("ok") == "generic: 3 clips get it"
    assert list(marks.values()) == ['generic: 50% say "talking loudly"'] * 3


def test_each_clips_scores_are_pycocoevalcaps():
    references = {
        "a": ["a dog runs on grass", "a dog is running"],
        "b": ["a cat sleeps on a sofa"],
        "c": ["two men talk"],
    }
    captions = {"a": "a dog is running on grass", "b": "a dog sleeps on a sofa", "c": "a cat"}
    found, listed = (
        score_each(captions, references, meteor=False).by_clip(),
        {clip: [text] for clip, text in captions.items()},
    )
    expected = {
        name: scorer.compute_score(references, listed)[1]
        for name, scorer in {"cider": Cider(), "rouge_l": Rouge()}.items()
    }
    for name, values in (expected | {"bleu4": Bleu(4).compute_score(references, listed)[1][3]}).items():
        assert [own[name] / 100 for own in found.values()] == pytest.approx(list(values), abs=1e-6)
