"""Both stages and decoding of every model, on the stand-in for a GPU and on any real one. DeepSpeed is not needed."""

import operator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pytest
import torch

import reelcap
import stand_in
from chat_models import FAMILIES
from device_steps import (
    extracted,
    outcome,
    trained_losses,
    whole_run,
    with_a_read_at_each_token,
    with_positions_on_the_host,
)
from stand_in import CPU, GPU
from support import CAPTIONERS, prepare

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("language_models")]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TOLERANCES = {"fp32": 1e-3, "bf16": 0.03, "fp16": 0.03}  # of the loss; gradients and scores get ten times as much
TOKENS = 4
BRIEF = {"xe.batch_clips": 2, "xe.captions": 2, "scst.batch_clips": 2, "scst.samples": 2, "decode.beam": 2}
BRIEF |= {"scst.reward": "support:by_length"}
EVERYTHING = {"model.dropout": 0.2, "scst.baseline": "greedy", "scst.normalise": True, "scst.kl": 0.1}
WORD_PRIOR = {"model.text_encoder": "google/siglip-base-patch16-224"}
GPT2 = {"model.language": "openai-community/gpt2", "data.source_lang": "en", "data.lang": "de"}
LLAMA = {"model.language": "HuggingFaceTB/SmolLM2-360M", "deepspeed.checkpoint_activations": True}
HUB_MODELS = (*FAMILIES, "qwen3_5")
# Each case's recipe, shards and overrides.
CASES = {name: (f"{name}-tiny", "paired_shards", EVERYTHING) for name in CAPTIONERS} | {
    "pooled": ("pooled-tiny", "siglip_shards", EVERYTHING | WORD_PRIOR),
    "gpt2": ("vlm-tiny", "paired_shards", GPT2),
    "llama": ("vlm-tiny", "frame_shards", LLAMA),
    "stored tokens": ("tune", "token_shards", {}),
    **dict.fromkeys(HUB_MODELS, ("tune-small", "frame_shards", {"encoder.tune": "lora"})),
}
# In a cross-entropy step, a self-critical step and decoding. There is no room for one more wait at each token.
# Most of a pretrained model's are transformers' own.
MOST_WAITS = dict.fromkeys(CAPTIONERS, (4, 22, 15)) | {
    "vlm": (6, 50, 40),
    "gpt2": (5, 23, 35),
    "llama": (8, 26, 37),
    **dict.fromkeys(("stored tokens", "llava_onevision", "internvl"), (12, 28, 38)),
    "gemma3": (16, 32, 42),
    "smolvlm": (22, 38, 48),
    "qwen2_5_vl": (70, 86, 94),
    "qwen3_vl": (75, 91, 98),
    "qwen3_5": (99, 252, 230),
}


@pytest.fixture(scope="module")
def on_stand_in():
    """Returns a function that calls another in the stand-in's process."""
    with ProcessPoolExecutor(1, get_context("spawn"), stand_in.install) as process:
        yield lambda *call: process.submit(*call).result()


@pytest.fixture(scope="module")
def token_shards(clips, chat_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("tokens")
    reelcap.build_shards(clips / "captions.jsonl", out=out, encoder=str(chat_model()), frames=2, quiet=True)
    return out


@pytest.fixture(scope="module")
def run_of(request, chat_model, tmp_path_factory):
    @cache
    def prepared(case):
        recipe, shards, overrides = CASES[case]
        source = {"model.source": str(chat_model(case))} if case in HUB_MODELS else {}
        run = prepare(
            request.getfixturevalue(shards), tmp_path_factory.mktemp("run"), BRIEF | overrides | source, recipe
        )
        run.card.usual_tokens = TOKENS
        return run

    return prepared


def assert_alike(found, expected, tolerance):
    assert found.loss == pytest.approx(expected.loss, rel=tolerance)
    assert found.scores == pytest.approx(expected.scores, rel=10 * tolerance)
    assert np.linalg.norm(found.gradient - expected.gradient) < 10 * tolerance * np.linalg.norm(expected.gradient)


# The other cases share these ones' code for a GPU.
@pytest.mark.parametrize("case", [*CAPTIONERS, "stored tokens", "gemma3"])
def test_the_stand_in_follows_a_cpu(case, run_of, on_stand_in):
    run = run_of(case)
    assert_alike(on_stand_in(outcome, run, GPU, "fp32"), outcome(run, CPU, "fp32"), 1e-4)


def too_many(waits, case):
    """The lines that waited, for each part that is over its limit."""
    most = dict(zip(("xe", "scst", "decode"), MOST_WAITS[case], strict=True))
    return {part: waits[part] for part in most if waits[part].total() > most[part]}


@pytest.mark.parametrize("case", CASES)
def test_a_run_in_bf16_seldom_waits_for_the_device(case, run_of, on_stand_in):
    assert not too_many(on_stand_in(whole_run, run_of(case), GPU, "bf16"), case)


@pytest.mark.parametrize(("case", "offload"), [("nic", "none"), ("stored tokens", "all")])
def test_the_trainer_at_zero_3_follows_a_cpu(case, offload, request, on_stand_in, tmp_path):
    """With its validation, its checkpoints and the KL penalty's second policy."""
    recipe, shards, _ = CASES[case]
    overrides = BRIEF | {"xe.steps": 2, "scst.steps": 1, "scst.kl": 0.1, "validate_first": False, "model.dropout": 0}
    overrides |= {"deepspeed.zero": 3, "deepspeed.offload": offload}
    runs = [prepare(request.getfixturevalue(shards), tmp_path / name, overrides, recipe) for name in ("gpu", "cpu")]
    for run in runs:
        run.card.usual_tokens = TOKENS
    found = on_stand_in(trained_losses, runs[0], GPU)
    request.getfixturevalue("process_group")
    assert len(found) == 2 and found == pytest.approx(trained_losses(runs[1], CPU), rel=1e-4)


def test_planted_mistakes_are_caught(run_of, on_stand_in):
    with pytest.raises(RuntimeError, match=r"aten\.add\.Tensor was given tensors on both cuda:0 and the CPU"):
        on_stand_in(with_positions_on_the_host, run_of("xlsnet"), GPU, "bf16")
    assert too_many(on_stand_in(with_a_read_at_each_token, run_of("nic"), GPU, "bf16"), "nic").keys() >= {
        "scst",
        "decode",
    }


@pytest.mark.parametrize("name", ["paired_shards", "siglip_shards", "token_shards"])
def test_encoders_store_the_same_features(name, request, on_stand_in):
    shards = request.getfixturevalue(name)
    found, expected = (call(extracted, shards, device) for call, device in ((on_stand_in, GPU), (operator.call, CPU)))
    assert found.keys() == expected.keys()
    for stream, values in expected.items():
        np.testing.assert_allclose(found[stream], values, atol=0.05 * abs(values).max())


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_follows_a_cpu(case, precision, run_of):
    run = run_of(case)
    whole_run(run, GPU, precision)
    assert_alike(outcome(run, GPU, precision), outcome(run, CPU, "fp32"), TOLERANCES[precision])
