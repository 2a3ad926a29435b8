import pytest
import torch

from support import random_visuals, tiny_model


@pytest.mark.parametrize("name", ["cta", "dcrl", "xlsnet"])
@pytest.mark.slow
def test_the_attention_shown_is_the_one_that_the_step_used(name):
    """A context is linear in the items that are attended to, so their gradients are proportional to the weights."""
    model = tiny_model(name, **{"xlsnet": {"heads": 1}}.get(name, {})).eval()
    visuals, key = random_visuals([4, 2, 3]), {"cta": "frames", "dcrl": "items", "xlsnet": "values"}[name]
    memory = {own: tensor.detach() for own, tensor in model.encode(visuals).items()}
    before, tokens = model.start(memory, torch.arange(3)), torch.tensor([4, 5, 6])
    with torch.no_grad():
        before = model.step(memory, before, tokens)[1]
    log_probs, after = model.step(memory | {key: memory[key].requires_grad_()}, before, tokens)
    sizes = torch.autograd.grad(log_probs[:, 4].sum(), memory[key])[0].flatten(2).norm(dim=2)
    torch.testing.assert_close(model.looked_at(memory, before, after, tokens), sizes / sizes.sum(1, keepdim=True))
