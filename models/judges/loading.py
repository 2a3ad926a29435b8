"""Loading a judge's weights, in fp32 so that scores do not depend on the hardware."""

from typing import Any

import torch

from reelcap.models.precision import best_device


def load_judge(auto_class: Any, name: str) -> Any:
    """Raises ValueError if a weight is missing, which transformers would draw at random."""
    options = {"dtype": torch.float32, "trust_remote_code": False, "use_kernels": False}
    model, report = auto_class.from_pretrained(name, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    return model.eval().to(best_device())
