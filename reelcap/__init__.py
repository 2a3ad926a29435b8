"""Train models that describe video and images. `__init__.pyi` lists the public API; the rest may change."""

import lazy_loader

from reelcap.base.privacy import switch_off_telemetry
from reelcap.base.torch_settings import configure_torch

__version__ = "0.1.0"
# Each name is imported on first use, so that a program pays only for the libraries that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

switch_off_telemetry()
configure_torch()
