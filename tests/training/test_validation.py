from pathlib import Path

import pytest
import torch

from reelcap.base.text.tokenizer import START, UNKNOWN
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches
from reelcap.training.config.loading import load_recipe
from reelcap.training.run import validation
from reelcap.training.run.run import Run
from support import CPU


@torch.no_grad()
def loss_token_by_token(model, shards, items):
    captioner, losses = model.policy.eval().captioner, []
    for stored in items:
        (batch,) = stored_batches(model, shards, [stored])
        memory = model.policy.encode(batch.inputs)
        for text in stored.example.references:
            state, tokens = (
                captioner.start(memory, torch.tensor([0])),
                model.processor.tokenizer.encode(text, model.card.max_tokens),
            )
            for before, token in zip([START, *tokens], tokens, strict=False):
                log_probs, state = captioner.step(memory, state, torch.tensor([before]))
                losses += [] if token == UNKNOWN else [-log_probs[0, token].item()]
    return sum(losses) / len(losses)


@pytest.mark.parametrize(("folder", "data"), [("model_folder", "feature_shards"), ("text_translator", "paired_shards")])
def test_the_loss_is_the_mean_over_all_reference_tokens_and_draws_no_random_number(request, monkeypatch, folder, data):
    model, shards = Model.load(request.getfixturevalue(folder), CPU), ShardFolder(request.getfixturevalue(data))
    validator = validation.Validator(Run(load_recipe("nic-tiny"), shards.path, Path(), model.card), shards)
    expected = loss_token_by_token(model, shards, validator.examples)
    assert model.card.validated.scores["loss"] == pytest.approx(expected, rel=1e-4)

    monkeypatch.setattr(validation, "_TOKENS_IN_PASS", 40)
    model.policy.train()
    random_state = torch.get_rng_state()
    assert validator(model)[0]["loss"] == pytest.approx(expected, rel=1e-4)
    assert torch.equal(torch.get_rng_state(), random_state)
