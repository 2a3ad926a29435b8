import pytest


@pytest.mark.slow
def test_the_rehearsal_of_make_gpu_passes(capsys):
    import gpu

    assert gpu.main(["--rehearsal", "--only", "dcrl", "qwen", "--steps=1", "--repeats=1"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("| yes |") == 4 and printed.count("| self-critical |") >= 3
