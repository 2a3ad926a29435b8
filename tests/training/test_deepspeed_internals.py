"""The private names of DeepSpeed exist, and one module holds them. test_deepspeed.py checks what they do."""

import re
from pathlib import Path

import pytest

import reelcap.training
from reelcap.training.engine import deepspeed_internals
from support import CPU

PRIVATE = (
    "__compatible_ops__",
    "_lazy_init_hp_params_optimizer_state",
    "_hp_mapping",
    "lp_fragment_address",
    "optim_fragment",
)


@pytest.mark.parametrize("name", PRIVATE)
def test_deepspeed_still_has_each_name_that_is_used(name):
    root = Path(deepspeed_internals.import_deepspeed(CPU).__file__).parent
    sources = ["ops/__init__.py", "runtime/zero/stage_1_and_2.py", "utils/tensor_fragment.py"]
    assert name in Path(deepspeed_internals.__file__).read_text()
    assert any(name in (root / source).read_text() for source in sources)


def test_no_other_module_reaches_into_deepspeed():
    inside = re.compile(r"(deepspeed|_engine)(\.\w+)*\._\w|_engine\.optimizer\b|" + "|".join(PRIVATE))
    files = Path(reelcap.training.__file__).parent.rglob("*.py")
    assert [file.name for file in files if inside.search(file.read_text())] == ["deepspeed_internals.py"]


def test_deepspeed_compiles_no_shared_memory_op():
    deepspeed_internals.import_deepspeed(CPU)
    from deepspeed.comm.torch import build_shm_op

    assert build_shm_op() is None
