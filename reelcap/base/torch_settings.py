"""Variables that PyTorch reads when it is imported. A value that the user has set stays."""

import os

# Otherwise some matrix products on a GPU go to Triton, which needs a C compiler and Python's headers on every node.
TORCH_SETTINGS = {"TORCH_DISABLE_NATIVE_JIT": "1"}


def configure_torch() -> None:
    for name, value in TORCH_SETTINGS.items():
        os.environ.setdefault(name, value)
