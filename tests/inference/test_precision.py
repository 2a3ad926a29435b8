import pytest

from reelcap.base.errors import ReelcapError
from reelcap.base.task import Task
from reelcap.cli import app
from reelcap.datasets.examples import stored_examples
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.inference.generation import generate
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import stored_batches
from support import CPU, train_here


@pytest.mark.usefixtures("process_group")
def test_a_model_trained_in_bf16_decodes_in_fp32_unless_asked(feature_shards, tmp_path):
    train_here(feature_shards, tmp_path, {"precision": "bf16", "scst.steps": 0})
    model, shards = Model.load(tmp_path / "model", CPU), ShardFolder(feature_shards)
    batch = next(iter(stored_batches(model, shards, stored_examples(shards, "test", Task("en")))))

    def first_chances(**changed):
        decode = model.card.decode.model_copy(update={"beam": 1, **changed})
        return [one.best[0].tokens[0][1] for one in generate(model, batch, decode, 1)]

    assert first_chances() == first_chances(precision="fp32") != first_chances(precision="bf16")
    assert first_chances(precision="bf16") == pytest.approx(first_chances(), rel=0.1)

    assert Model.load(tmp_path / "model", CPU, "BF16").card.decode.precision == "bf16"
    for command in (["evaluate", "--data", feature_shards], ["caption", "a.mp4"], ["translate", "--text", "a dog"]):
        with pytest.raises(ReelcapError, match="--precision is one of auto, fp32, bf16, fp16, not half"):
            app(list(map(str, [command[0], tmp_path / "model", *command[1:], "--precision", "half"])))
