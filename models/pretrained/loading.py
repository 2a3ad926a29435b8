"""Loading a transformers model that is used as it was published. Its own code is never run."""

from typing import Any

import torch


def load_pretrained(kind: Any, name: str) -> Any:
    """In fp32 on the CPU. Raises ValueError if a weight is missing, which transformers would draw at random."""
    options = {"dtype": torch.float32, "trust_remote_code": False, "use_kernels": False}
    model, report = kind.from_pretrained(name, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    return model.eval()
