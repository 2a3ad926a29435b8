"""Every model on a GPU against the same model on a CPU."""

import pytest
import torch

from reelcap.models.batch import Sentences
from reelcap.models.captioner.inputs import SourceSentences, Visuals
from reelcap.models.decoding.beam import DecodeConfig
from support import CAPTIONERS, CPU, random_visuals, search, tiny_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

GPU = torch.device("cuda")


def encoded(model, device):
    model, visuals = model.to(device), random_visuals([4, 2, 1])
    sentences, clips = Sentences.pad(visuals.source.sentences.lists(), device), torch.arange(3, device=device)
    streams = {name: stream.to(device) for name, stream in visuals.streams.items()}
    return model, model.encode(Visuals(streams, visuals.mask.to(device), SourceSentences(sentences, clips, clips)))


@pytest.mark.parametrize("name", CAPTIONERS)
def test_losses_and_gradients(name):
    def computed(device):
        model, memory = encoded(tiny_model(name), device)
        state = model.start(memory, torch.tensor([2, 0, 0, 1], device=device))
        sentences = Sentences.pad([[5, 9, 4, 3], [3], [7, 7, 8, 6, 12, 3], [4, 3]], device)
        losses = [loss.values for loss in model.cross_entropy(memory, state, sentences).values()]
        losses = torch.cat([values.flatten() for values in (*losses, 0.5 * model.score(memory, state, sentences))])
        return losses, torch.autograd.grad(losses.sum(), list(model.parameters()), materialize_grads=True)

    torch.testing.assert_close(computed(GPU), computed(CPU), atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("name", CAPTIONERS)
@torch.no_grad()
def test_beam_search(name):
    def written(device):
        found = search(*encoded(tiny_model(name).eval(), device), DecodeConfig(beam=3, length_penalty=1), 6)
        return [best.tokens for (best,) in found]

    assert written(GPU) == written(CPU)
