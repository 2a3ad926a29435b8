"""Every private name of DeepSpeed that reelcap uses. pyproject.toml caps DeepSpeed at the version that has them."""

import os
import sys
from typing import Any

import torch

from reelcap.models.shares import Piece


def import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type  # read once, at import
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed takes this as the number of its device
    if "mlflow" not in sys.modules:  # DeepSpeed's autotuner would spend most of the import's time on it
        sys.modules["mlflow"] = None  # type: ignore[assignment]
    try:
        import deepspeed
    finally:
        if sys.modules["mlflow"] is None:
            del sys.modules["mlflow"]
    # On a CPU, DeepSpeed would spend over a minute compiling a shared-memory collective that gloo makes unnecessary.
    # The table is replaced, as reading it would spend two seconds probing every operation.
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    return deepspeed


def optimizer_fragment(weight: Any, key: str) -> Piece | None:
    """Return a view of this worker's part of a weight's optimiser state at ZeRO 1 or 2, if it has a part."""
    if (mapping := weight._hp_mapping) is None:
        return None
    return Piece(weight.shape, mapping.lp_fragment_address.start, mapping.optim_fragment[key], is_share=True)


def link_optimizer_state(engine: Any) -> None:
    """Make ZeRO 1 and 2 see optimiser state that was created before the first step."""
    engine.optimizer._lazy_init_hp_params_optimizer_state()
