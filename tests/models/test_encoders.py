import numpy as np
import pytest
import timm
import torch
from PIL import Image

from reelcap import ReelcapError
from reelcap.models.captioner.policy import Standardiser
from reelcap.models.encoders import FrameEncoder, pretrained_encoder
from reelcap.models.precision import uses_bf16
from reelcap.models.weights import load_weights
from support import CPU


def test_features_are_timms_own_and_can_be_made_again_from_the_saved_weights(timm_encoder, tmp_path):
    encoder, spec, weights = pretrained_encoder(timm_encoder)
    frames = np.random.default_rng(0).integers(0, 256, (2, spec.size, spec.size, 3), dtype=np.uint8)
    stock = timm.create_model(timm_encoder, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(stock) | {"crop_pct": 1.0})
    pixels = torch.stack([transform(Image.fromarray(frame)) for frame in frames])
    (tmp_path / "weights").write_bytes(weights)
    rebuilt = FrameEncoder(spec).eval()
    load_weights(rebuilt, tmp_path / "weights")
    for streams in (encoder(torch.from_numpy(frames)), rebuilt(torch.from_numpy(frames))):
        assert {name: stream.shape[1] for name, stream in streams.items()} == spec.streams
        torch.testing.assert_close(streams["classes"], stock(pixels).softmax(1))
        torch.testing.assert_close(
            streams["appearance"], stock.forward_features(pixels).mean((2, 3)), atol=1e-4, rtol=0
        )


def test_batch_norm_statistics_stay_frozen_in_training(timm_encoder):
    encoder, spec, _ = pretrained_encoder(timm_encoder)
    frames = torch.randint(256, (3, spec.size, spec.size, 3), dtype=torch.uint8)
    encoder.train()
    torch.testing.assert_close(encoder(frames)["appearance"][:1], encoder(frames[:1])["appearance"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "message"), [("resnet5O", "did you mean resnet50"), ("test_vit", "cannot get the weights of encoder")]
)
def test_an_unknown_or_unavailable_encoder_is_named(name, message):
    with pytest.raises(ReelcapError, match=message):
        pretrained_encoder(name)


def test_a_constant_feature_does_not_blow_up():
    standardise = Standardiser(2)
    standardise.fit(torch.tensor([[0.0, 1.0], [0.0, 3.0]]))
    assert standardise(torch.tensor([1.0, 2.0])).tolist() == pytest.approx([0.05**-0.5, 0])


@pytest.mark.parametrize("feature", ["avx512_bf16", "amx_bf16", "avx2"])
def test_bf16_is_chosen_only_where_the_processor_has_it(feature, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    assert uses_bf16("auto", CPU) == (feature != "avx2")
    assert uses_bf16("bf16", CPU) and not uses_bf16("fp32", CPU)
