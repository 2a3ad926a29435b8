import pytest
import torch

from reelcap.models.decoding import Vocabulary
from reelcap.models.layers.words import WordLayer, pick


@pytest.mark.parametrize("tied", [False, True])
def test_the_fused_log_probabilities_have_autograds_values_and_gradients(tied, either_arithmetic):
    torch.manual_seed(0)
    words = WordLayer(Vocabulary(3000, 2, 3, (0, 1, 2)), 8, tied)
    hidden, tokens, weights = torch.randn(50, 8, requires_grad=True), torch.randint(3, 3000, (50,)), torch.randn(50)
    results = []
    for values in (words.log_probs_of(hidden, tokens), pick(words(hidden), tokens)):
        inputs = [hidden, *words.parameters()]
        results.append([values, *torch.autograd.grad(values @ weights, inputs, materialize_grads=True)])
    torch.testing.assert_close(*results)
