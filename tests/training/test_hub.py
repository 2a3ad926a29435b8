"""A hub model from its shards through both stages to an exported folder."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

import reelcap
from group_worker import train_together
from reelcap import ReelcapError
from reelcap.datasets.examples import StoredExample, stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import predict
from reelcap.models.hub.shared_decoder import SharedDecoder
from reelcap.training.config.loading import load_recipe
from reelcap.training.config.sizing import sized
from reelcap.training.run.checkpoints import read_checkpoint
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.model import trainable_model
from reelcap.training.run.planning import plan_run
from reelcap.training.tracking.events import StepEvent, ValidationEvent
from support import CPU, SHORT, loader, plan, prepare, train_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]
BRIEF = {"xe.lr": 0.02, "xe.captions": 2, "scst.lr": 0.01, "scst.kl": 0.1, "scst.samples": 2, "language.rank": 4}
BRIEF |= {"data.max_tokens": 20, "decode.beam": 1, "checkpoint.keep": 99}
LEARNS = BRIEF | {"xe.steps": 40, "xe.validate_every": 40, "scst.steps": 2, "scst.reward": "support:by_length"}


def build(clips, model, out, annotations="captions.jsonl", **options):
    reelcap.build_shards(clips / annotations, media=clips, out=out, encoder=str(model), frames=2, quiet=True, **options)
    return out


@pytest.fixture(scope="module")
def tokens(clips, chat_model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # in fp32 on any processor, as captioning raw files is
        patch.setattr(torch.cpu, "get_capabilities", dict)
        return build(clips, chat_model(), tmp_path_factory.mktemp("tokens"))


@pytest.fixture(scope="module")
def frames(clips, chat_model, tmp_path_factory):
    return build(clips, chat_model(), tmp_path_factory.mktemp("whole frames"), store="frames")


@pytest.fixture(scope="module")
def tuned(tokens, process_group, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    return out, train_here(tokens, out, LEARNS, recipe="tune-small")


def losses(events, stage="xe", name="loss/total"):
    return [event.metrics[name] for event in events if isinstance(event, StepEvent) and event.stage == stage]


def saved(out, step, file="weights"):
    return read_checkpoint(out / f"checkpoints/step-{step:09d}", file)


def evaluate(model, data, **options):
    return reelcap.evaluate(model, data=data, meteor=False, quiet=True, **options)


def test_it_learns_and_stores_only_its_adapter(tuned, tokens, chat_model):
    out, events = tuned
    assert losses(events)[-1] < 0.7 * losses(events)[0]
    drift = losses(events, "scst", "samples/kl")
    assert abs(drift[0]) < 1e-4 < abs(drift[1])
    assert all(".lora_" in name for name in (*saved(out, 42), *load_file(out / "model/model.safetensors")))
    untuned = next(event.validated for event in events if isinstance(event, ValidationEvent))
    assert untuned.step == 0 and evaluate(out / "model", tokens, split="val").scores.bleu1 > 2 * untuned.scores["bleu1"]


def test_the_model_that_was_brought_is_kept_if_training_makes_it_worse(tuned, tokens, tmp_path):
    overrides = BRIEF | {"start_from": str(tuned[0] / "model"), "xe.lr": 3.0, "scst.steps": 0}
    train_here(tokens, tmp_path / "run", overrides, recipe="tune-small")
    assert json.loads((tmp_path / "run/model/config.json").read_bytes())["validated"]["step"] == 0
    assert evaluate(tmp_path / "run/model", tokens).captions == evaluate(tuned[0] / "model", tokens).captions


def test_raw_files_and_stored_tokens_give_the_same_captions(tuned, tokens, clips, tmp_path):
    model = tuned[0] / "model"
    stored = evaluate(model, tokens).captions
    assert reelcap.caption(model, [clips / f"{clip}.mp4" for clip in stored]) == list(stored.values())
    assert len(evaluate(model, tokens, shuffle=True, samples=4).captions) == len(stored)
    assert reelcap.report(model, data=tokens, out=tmp_path / "report.html", quiet=True)


def test_an_untuned_model_takes_a_prompt_and_frames(chat_model, frames, frame_shards, tokens, clips):
    folder, clip = chat_model(), clips / "synthetic-test-0000.mp4"
    asked = [{}, {"prompt": "What moves?"}, {"frames": 1}]
    assert len({reelcap.caption(folder, clip, **options)[0] for options in asked}) == 3
    assert evaluate(folder, frames, split="val").captions != evaluate(folder, frames, split="val", frames=1).captions
    assert len(evaluate(folder, frame_shards, split="val").captions) == 5
    with pytest.raises(ReelcapError, match=r"needs shards built with .* --frames 1"):
        evaluate(folder, tokens, frames=1)


@pytest.mark.parametrize("cut", [4, 9])
def test_a_run_that_is_cut_in_either_stage_ends_on_the_same_bits(tokens, tmp_path, cut):
    def stop(event):
        if isinstance(event, StepEvent) and event.step == cut:
            raise InterruptedError

    overrides = BRIEF | {"checkpoint.every": 1, "precision": "bf16", "scst.reward": "support:by_length"}
    train_here(tokens, tmp_path / "whole", overrides, recipe="tune-small")
    with pytest.raises(InterruptedError):
        train_here(tokens, tmp_path / "cut", overrides, stop, recipe="tune-small")
    events = train_here(tokens, tmp_path / "cut", overrides, recipe="tune-small")
    assert events[0].step == cut
    torch.testing.assert_close(saved(tmp_path / "cut", 10), saved(tmp_path / "whole", 10), atol=0, rtol=0)


def test_two_workers_equal_one(tokens, frames, tmp_path):
    """At ZeRO 3 their sentences end at different tokens, and they have different numbers of clips to encode."""
    lora = BRIEF | {"scst.steps": 2, "scst.reward": {"cider": 1, "support:by_length": 1}, "scst.batch_clips": 3}
    whole = lora | {"language.tune": "whole", "encoder.tune": "lora", "xe.lr": 1e-3, "scst.lr": 1e-3}
    jobs = {"lora": (tokens, lora, "tune"), "whole": (frames, whole, "tune-small")}
    divided = [
        (tmp_path / f"{name}{zero}", data, recipe, keys | {"deepspeed.zero": zero}, None)
        for name, (data, keys, recipe) in jobs.items()
        for zero in (2, 3)
    ]
    runs = {out.name: prepare(data, out, keys, recipe) for out, data, recipe, keys, _ in divided}
    train_together(2, divided)
    for name, (data, keys, recipe) in jobs.items():
        alone = train_here(data, tmp_path / name, keys | {"deepspeed.zero": 0, "scst.steps": 0}, recipe=recipe)
        two, three = (runs[f"{name}{zero}"].journal.until(99) for zero in (2, 3))
        assert losses(two) == pytest.approx(losses(alone), abs=1e-3) == losses(three)
        for metric in ("loss/total", "samples/tokens", "samples/kl", "reward/grounding"):
            assert losses(three, "scst", metric) == pytest.approx(losses(two, "scst", metric), abs=1e-2)
        moments = (saved(tmp_path / f"{name}{zero}", 6, "optimizer") for zero in (2, 3))
        torch.testing.assert_close(*moments, atol=1e-4, rtol=0.01)
    moved = {
        name
        for name, weight in saved(tmp_path / "whole3", 6).items()
        if not weight.equal(saved(tmp_path / "whole3", 3)[name])
    }
    assert all(any(part in name for name in moved) for part in ("vision_model", "text_model", "lm_head"))
    assert len(evaluate(tmp_path / "whole3/model", frames).captions) == 6


def test_each_row_is_asked_its_own_prompt(clips, chat_model, tmp_path):
    folder = shutil.copytree(clips, tmp_path / "clips")
    rows = [
        f"{clip.name},train,{row}"
        for clip in sorted(folder.glob("*train*.mp4"))[:5]
        for row in ("Colour?,Red.", "Shape?,A square!", ",It moves")
    ]
    (folder / "rows.csv").write_text("\n".join(["media,split,prompt,caption", *rows]))
    data = build(folder, chat_model(), tmp_path / "shards", "rows.csv")
    run = prepare(
        data, tmp_path / "run", {"model.prompt": "Say it", "xe.batch_clips": 3, "scst.steps": 0}, "tune-small"
    )
    model, seen = trainable_model(run), set()
    chat = model.processor.chat
    for batch in loader(ShardFolder(data), model, 3, 8).batches(range(8), 0, 1, CPU):
        for inputs, answer in zip(batch.inputs, batch.references.sentences.lists(), strict=True):
            seen.add(
                (
                    chat.decode(inputs["input_ids"][0].tolist())
                    .partition("00:0")[2]
                    .rpartition(": ")[2]
                    .removesuffix(" Assistant:"),
                    chat.decode(answer),
                )
            )
            assert answer[-1] == chat.end
    assert seen == {("Colour?", "Red."), ("Shape?", "A square!"), ("Say it", "It moves")}


@pytest.mark.parametrize("adapter", [False, True])
def test_the_model_cards_example_gives_reelcaps_caption(tuned, clips, tmp_path, adapter):
    folder = reelcap.export(tuned[0] / "model", out=tmp_path / "exported", adapter=adapter)
    card, clip = (folder / "README.md").read_text(), clips / "synthetic-test-0001.mp4"
    (example,) = re.findall(r"```python\n(.*?)```", card, re.S)
    program = f"import sys; sys.modules['reelcap'] = None\n{example}"
    printed = subprocess.check_output([sys.executable, "-c", program, folder, clip], text=True)
    assert [" ".join(printed.split())] == reelcap.caption(tuned[0] / "model", clip)
    assert "| CIDEr |" in card and (folder / "adapter_config.json").exists() == adapter
    with pytest.raises(ReelcapError, match="not an empty folder"):
        reelcap.export(tuned[0] / "model", out=folder)


@pytest.mark.parametrize("recipe", ["tune-small", "tune"])
def test_steps_and_batches_follow_the_data_unless_they_are_given(recipe):
    few, many = (sized(load_recipe(recipe), clips) for clips in (40, 40_000))
    assert (few.xe.batch_clips, few.scst.steps) == (8, 0) and few.xe.steps == few.xe.epochs * 5 < few.xe.validate_every
    assert many.xe.steps > 5 * few.xe.steps and many.scst.steps and many.xe.validate_every * 4 >= many.xe.steps
    given = sized(load_recipe(recipe, {"xe.batch_clips": 2, "xe.warmup": 1, "scst.steps": 7}), 40)
    assert (given.xe.steps, given.xe.warmup, given.scst.steps) == (few.xe.steps * 4, 1, 7)
    # Steps change only the length: the batch stays, and the warm-up and validations keep their shares.
    given = sized(load_recipe(recipe, {"scst.steps": 400}), 40_000).scst
    assert (given.batch_clips, given.warmup, given.validate_every) == (many.scst.batch_clips, 40, 100)


def test_what_cannot_be_used_is_refused_with_a_remedy(
    chat_model, tokens, feature_shards, model_folder, clips, tmp_path
):
    clip, own_code = clips / "synthetic-test-0000.mp4", shutil.copytree(chat_model(), tmp_path / "own code")
    config = json.loads((own_code / "config.json").read_bytes())
    (own_code / "model.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (own_code / "config.json").write_text(
        json.dumps(config | {"model_type": "mine", "auto_map": {"AutoConfig": "model.Mine"}})
    )
    no_template = shutil.copytree(
        chat_model(), tmp_path / "no template", ignore=shutil.ignore_patterns("chat_template*")
    )
    changed = shutil.copytree(chat_model(), tmp_path / "changed")
    stale = build(clips, changed, tmp_path / "stale", store="frames")
    shutil.copy(chat_model("gemma3") / "model.safetensors", changed)
    for message, attempt in {
        "runs no code from the hub": lambda: reelcap.caption(own_code, clip),
        "no processor with a chat template": lambda: reelcap.caption(no_template, clip),
        "neither a folder nor a hub model": lambda: reelcap.caption("nobody/nothing", clip),
        "its weights have changed": lambda: plan(stale, tmp_path / "a", {}, "tune-small"),
        "are for a hub model": lambda: reelcap.caption(model_folder, clip, prompt="Why?"),
        "is over 2048 tokens": lambda: reelcap.caption(chat_model(), clip, prompt="why " * 5000),
        "no form in transformers": lambda: reelcap.export(model_folder, out=tmp_path / "b"),
        "train it with tune-small": lambda: plan(tokens, tmp_path / "c", {}, "dcrl-tiny"),
        "as their --encoder": lambda: plan(feature_shards, tmp_path / "d", {}, "tune-small"),
        "cannot read": lambda: plan(tokens, tmp_path / "e", {"model.source": str(chat_model("gemma3"))}, "tune-small"),
        "leave out --grid": lambda: build(clips, chat_model(), tmp_path / "f", grid=2),
    }.items():
        with pytest.raises(ReelcapError, match=message):
            attempt()
    assert not (tmp_path / "ran").exists() and not (tmp_path / "b").exists()


def test_a_model_that_is_published_in_bf16_trains_and_exports_in_fp32(chat_model, clips, tmp_path):
    folder, load = shutil.copytree(chat_model("gemma3"), tmp_path / "half"), AutoModelForImageTextToText.from_pretrained
    load(chat_model("gemma3"), dtype=torch.bfloat16).save_pretrained(folder)
    data = build(clips, folder, tmp_path / "shards")
    train_here(data, tmp_path / "run", BRIEF | {"scst.steps": 0, "xe.steps": 2}, recipe="tune-small")
    assert {weight.dtype for weight in saved(tmp_path / "run", 2).values()} == {torch.float32}
    half, full = (Model.load(folder, CPU, precision).policy for precision in ("bf16", "fp32"))
    assert isinstance(half.path, SharedDecoder)
    torch.testing.assert_close(dict(full.network.named_buffers()), dict(load(folder, dtype="float32").named_buffers()))
    exported = load(reelcap.export(tmp_path / "run/stages/xe", out=tmp_path / "exported"))
    assert {weight.dtype for weight in exported.parameters()} == {torch.float32}


def test_compare_scores_it_with_its_own_and_other_clips(tokens, tmp_path):
    keys, variants = (
        BRIEF | {"scst.steps": 0},
        {"tuned": None, "blind": {"train": None, "model": "tuned", "shuffle": True}},
    )
    (tmp_path / "out/tuned").mkdir(parents=True)
    train_here(tokens, out := tmp_path / "out/tuned/seed-0", keys, recipe="tune-small")
    (tmp_path / "set.yaml").write_text(
        json.dumps({"recipe": "tune-small", "settings": SHORT | keys, "variants": variants})
    )
    rows = reelcap.compare(tmp_path / "set.yaml", data=tokens, out=tmp_path / "out", seeds=1, meteor=False).rows
    expected = [evaluate(out / "model", tokens, shuffle=shuffle).scores.cider for shuffle in (False, True)]
    assert [row.means["cider"] for row in rows] == pytest.approx(expected)


def test_a_caption_of_500_tokens_is_learnt_whole_with_its_case_in_fp16(clips, chat_model, tmp_path):
    chat, caption = Model.load(chat_model(), CPU).processor.chat, "A Square, RED!"
    while len(chat.answer_ids(caption)) < 495:
        caption += " Up."
    names = sorted(clip.name for clip in clips.glob("*train*.mp4"))[:2]
    rows = (json.dumps({"media": name, "split": "train", "caption": caption}) for name in names)
    (tmp_path / "long.jsonl").write_text("\n".join(rows))
    data = build(clips, chat_model(), tmp_path / "shards", tmp_path / "long.jsonl")
    keys = {"precision": "fp16", "xe.steps": 2, "xe.warmup": 0, "xe.batch_clips": 2, "xe.lr": 0.01, "scst.steps": 0}
    first, second = losses(train_here(data, tmp_path / "run", keys, recipe="tune-small"))
    model = Model.load(tmp_path / "run/model", CPU)
    (batch,) = loader(ShardFolder(data), model, 2, 1).batches(range(1), 0, 1, CPU)
    assert [chat.decode(answer) for answer in batch.references.sentences.lists()] == [caption] * 2
    assert second < first and model.card.max_tokens >= 495


@pytest.mark.parametrize("prompt", ["", "Which option is it?"])
def test_only_a_caption_is_replaced_for_being_broken_and_never_an_answer(tuned, tokens, monkeypatch, prompt):
    asked = []
    monkeypatch.setattr("reelcap.inference.generation.is_broken", lambda *given: asked.append(given))
    model, shards = Model.load(tuned[0] / "model", torch.device("cpu")), ShardFolder(tokens)
    example, address = stored_examples(shards, "val", model.card.task)[0]
    list(predict(model, shards, [StoredExample(example._replace(prompt=prompt), address)]))
    assert bool(asked) == (not prompt)


@pytest.mark.parametrize("keys", [{}, {"xe.steps": 3}, {"scst.steps": 2}])
def test_a_run_keeps_the_batch_that_its_first_workers_raised(tokens, tmp_path, keys):
    shards, stages = ShardFolder(tokens), []
    for workers in (12, 1, 2):
        run = plan_run(load_recipe("tune-small", keys, {"cluster.workers": workers}), shards, tmp_path)
        prepare_folder(run, shards)
        stages.append((run.recipe.xe, run.recipe.scst))
    assert stages == stages[:1] * 3 and run.recipe.xe.batch_clips == 12
