"""Which device is used, and what fp16 must leave alone."""

import pytest
import torch

from reelcap.models.batch import Sentences
from reelcap.models.precision import autocast, best_device
from reelcap.models.tuning import set_tuning
from support import CPU, random_visuals, tiny_model


@pytest.mark.parametrize(("capability", "kind"), [((7, 0), "cpu"), ((7, 5), "cuda"), ((12, 1), "cuda")])
def test_a_gpu_that_torch_has_no_kernels_for_is_not_used(capability, kind, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"])
    assert best_device().type == kind


@pytest.mark.parametrize("tuning", ["whole", "lora"])
def test_t5_scores_in_fp16_though_its_activations_are_too_large_for_it(tuning):
    model, sentences = tiny_model("vlm"), Sentences.pad([[5, 9, 4, 3], [7, 3]])
    for name, weight in model.named_parameters():
        if name.endswith(".wo.weight"):
            weight.data *= 1e7
    set_tuning(model.language, tuning, 2)

    def scores(precision):
        with autocast(precision, CPU):
            memory = model.encode(random_visuals([4, 2]))
            return model.score(memory, model.start(memory, torch.arange(2)), sentences)

    torch.testing.assert_close(scores("fp16"), scores("fp32"), atol=0.02, rtol=0.02)
    assert not torch.equal(scores("fp16"), scores("fp32"))
