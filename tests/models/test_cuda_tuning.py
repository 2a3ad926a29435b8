"""As much of the tuned GPU path as a CPU can check."""

from functools import partial

import pytest
import torch

from reelcap.models import cuda_tuning
from reelcap.models.decoding.beam import DecodeConfig, beam_search, search
from reelcap.models.decoding.sampling import greedy, sample
from reelcap.models.registry import model_class, model_names
from support import CPU, random_visuals, tiny_model

BEAM, CLIPS = DecodeConfig(beam=3, length_penalty=0.5), torch.tensor([0, 1, 1, 2, 3, 4])
COMPILED = [name for name in model_names() if model_class(name).compiles]


@pytest.fixture
def switch_on(monkeypatch):
    def switch(step):
        monkeypatch.setattr(cuda_tuning, "is_on", lambda device: True)
        monkeypatch.setattr(cuda_tuning, "_compiled_step", lambda: step)

    yield switch
    torch.compiler.reset()


def test_it_needs_the_variable_and_a_gpu(monkeypatch):
    monkeypatch.delenv(cuda_tuning.SWITCH, raising=False)
    assert not cuda_tuning.is_on(torch.device("cuda"))
    monkeypatch.setenv(cuda_tuning.SWITCH, "1")
    assert cuda_tuning.is_on(torch.device("cuda")) and not cuda_tuning.is_on(CPU)


@pytest.mark.parametrize("name", COMPILED)
@torch.no_grad()
def test_the_step_compiles_as_one_graph_and_writes_the_same_sentences(name, switch_on):
    model = tiny_model(name, words=4).eval()
    model.words.bias[3] = 1  # so that sentences end at different times
    memory = model.encode(random_visuals([4, 2, 1, 3, 4]))

    def written():
        found = beam_search(model, memory, BEAM, 6, best=2)
        beams = [[hypothesis.tokens for hypothesis in hypotheses] for hypotheses in found]
        return beams, greedy(model, memory, model.start(memory, CLIPS), 6).lists()

    expected = written()
    switch_on(torch.compile(cuda_tuning._step, dynamic=True, fullgraph=True, backend="eager"))
    assert written() == expected


@pytest.mark.parametrize("name", COMPILED)
@torch.no_grad()
def test_no_decoding_loop_reads_a_value(name, switch_on):
    """Tensors on the meta device have no values, so whatever would wait for a GPU raises there."""
    model = tiny_model(name, dropout=0.3)
    memory = {key: tensor.to("meta") for key, tensor in model.encode(random_visuals([4, 2, 1, 3, 4])).items()}
    state = model.to("meta").start(memory, CLIPS.to("meta"))
    loops = partial(sample, model, memory, state, 3), partial(search, model, memory, BEAM, 3, 2)
    for loop in loops:
        with pytest.raises((RuntimeError, NotImplementedError), match=r"meta|nonzero"):
            loop()
    switch_on(cuda_tuning._step)
    assert loops[0]().tokens.shape == (6, 3) and loops[1]()[1].shape == (5, 2, 3)
