import os
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_pytorch_sends_nothing_to_triton_once_reelcap_is_imported():
    program = "import reelcap, torch._native.common_utils as native; print(native.check_native_jit_disabled())"
    unset = {name: value for name, value in os.environ.items() if name != "TORCH_DISABLE_NATIVE_JIT"}
    assert subprocess.check_output([sys.executable, "-c", program], env=unset, text=True) == "True\n"
