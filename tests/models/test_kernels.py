"""The compiled loops against NumPy, and against the PyTorch formulas that they stand in for."""

import numba
import numpy as np
import pytest
import torch

from reelcap.models.batch import Sentences
from reelcap.models.decoding.sampling import _draw
from reelcap.models.layers.kernels import arithmetic, dropout_mask
from reelcap.models.precision import autocast
from support import CPU, random_visuals, tiny_model

# Wide enough for the vector loops, and with a remainder for the scalar ones.
WIDE = {
    "cta": {"width": 74, "attention_width": 41},
    "dcrl": {"width": 75, "encoder_width": 37, "attention_width": 41},
    "nic": {"width": 75},
    "xlsnet": {"width": 148, "heads": 2},
}


@numba.njit
def each(function, values):
    return np.array([function(value) for value in values])


def test_exp_is_accurate_and_makes_no_subnormal_number():
    values = np.linspace(-80, 80, 100_001, dtype=np.float32)
    np.testing.assert_allclose(each(arithmetic.exp, values), np.exp(values.astype(float)), rtol=5e-7)
    beyond = each(arithmetic.exp, np.array([-np.inf, -1e4, -81, np.nan, np.inf], np.float32))
    np.testing.assert_allclose(beyond, [0, 0, 0, np.nan, np.exp(80)], rtol=5e-7)


def test_the_largest_of_any_signs():
    rows = np.random.default_rng(0).normal(size=(30, 77)).astype(np.float32) + np.float32([[-9], [0], [9]] * 10)
    rows[:, 5] = -np.inf
    np.testing.assert_array_equal(each(arithmetic.largest, rows), rows.max(1))


def outputs(model, precision="fp32"):
    """Losses, their gradients, and a decoding step's probabilities."""
    generator, clips = torch.Generator().manual_seed(0), torch.tensor([2, 0, 0, 1, 2, 1, 0, 2, 2, 1, 0])
    lengths = torch.randint(1, 8, clips.shape, generator=generator)
    sentences = Sentences(torch.randint(3, model.vocabulary.size, (len(clips), 7), generator=generator), lengths)
    with autocast(precision, CPU):
        memory = model.encode(random_visuals([5, 2, 1]))
        state = model.start(memory, clips)
        losses = [loss.values for loss in model.cross_entropy(memory, state, sentences).values()]
        losses.append(model.score(memory, state, sentences))
        with torch.no_grad():
            state = model.step(memory, state, sentences.tokens[:, 0])[1]
            stepped = model.step(memory, state, sentences.tokens[:, 1])[0].exp()
    total = sum((values * torch.rand(values.shape, generator=generator)).mean() for values in losses)
    return losses, torch.autograd.grad(total, list(model.parameters()), materialize_grads=True), stepped


@pytest.mark.parametrize("name", WIDE)
def test_kernels_give_the_values_and_gradients_of_the_formulas(name, monkeypatch):
    model = tiny_model(name, words=301, **WIDE[name])
    for weight in model.parameters():  # gains and shifts away from 1 and 0
        weight.data += 0.1 * torch.randn_like(weight)
    compiled = outputs(model)
    monkeypatch.setattr("reelcap.models.layers.kernels.DEVICES", ())
    by_formula = outputs(model)
    torch.testing.assert_close(compiled, by_formula, atol=2e-5, rtol=1e-4)
    assert not torch.equal(compiled[0][0], by_formula[0][0])  # each did its own arithmetic


@pytest.mark.parametrize("name", WIDE)
def test_bf16_follows_fp32(name, either_arithmetic):
    model = tiny_model(name, words=301, **WIDE[name])
    for exact, rounded in zip(outputs(model), outputs(model, "bf16"), strict=True):
        exact, rounded = (torch.cat([part.flatten() for part in parts]) for parts in (exact, rounded))
        assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("name", WIDE)
@pytest.mark.slow
def test_a_nan_in_any_weight_reaches_the_loss(name):
    model = tiny_model(name)
    for (called, weight), gradient in zip(model.named_parameters(), outputs(model)[1], strict=True):
        if gradient.abs().max() > 1e-6:
            before, weight.data = weight.data, torch.full_like(weight, torch.nan)
            assert any(values.isnan().any() for values in outputs(model)[0]), called
            weight.data = before


def test_the_extreme_levels_draw_possible_tokens(either_arithmetic):
    log_probs = torch.tensor([[0, 0, 0.5, 0, 0.499999, 0]] * 3).log()
    assert _draw(log_probs, torch.tensor([[2**-24], [0.6], [1.0]])).tolist() == [2, 4, 4]


@pytest.mark.parametrize("rate", [0.1, 0.55])
def test_dropout_masks_are_seeded_unbiased_and_uncorrelated(rate, either_arithmetic):
    def masks():
        torch.manual_seed(0)
        return [dropout_mask((1 << 18,), rate, True, CPU) for _ in range(2)]

    first, second = masks()
    assert torch.equal(first, masks()[0])
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert first.mean() == pytest.approx(1, abs=0.01)
    shifted = torch.stack([first, second, *(first.roll(lag) for lag in (1, 2, 3, 128, 160, 2048, 1 << 16))])
    assert (shifted.corrcoef() - torch.eye(len(shifted))).abs().max() < 0.01  # five standard errors
