import torch

from reelcap.models.captioner.inputs import Visuals
from support import random_visuals, tiny_model


def test_training_averages_a_random_part_of_the_real_frames():
    model, visuals = tiny_model("pooled", frame_dropout=0.5), random_visuals([2, 4])
    frames = visuals.streams["features"][:1]

    def picture(*places):
        part = Visuals({"features": frames[:, places]}, torch.ones(1, len(places), dtype=torch.bool))
        return model.eval().encode(part)["picture"][0]

    possible = torch.stack([picture(0), picture(1), picture(0, 1)])
    torch.testing.assert_close(model.eval().encode(visuals)["picture"][0], possible[2])
    seen = torch.stack([model.train().encode(visuals)["picture"][0] for _ in range(60)])
    distances, nearest = torch.cdist(seen, possible).min(1)
    assert distances.max() < 0.05 and set(nearest.tolist()) == {0, 1, 2}
