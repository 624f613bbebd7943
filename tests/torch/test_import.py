import subprocess
import sys

import pytest


def run(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("import sys; sys.modules['torch'] = None", "normrun.torch needs PyTorch 2.10 or later: "),
        ("import torch; torch.__version__ = '2.5.1'", "normrun.torch needs PyTorch 2.10 or later, but this is 2.5.1"),
    ],
    ids=["missing", "old"],
)
def test_only_normrun_torch_needs_a_recent_pytorch(before, message):
    done = run(f"{before}; import normrun; print('imported'); normrun.torch")
    assert done.stdout == "imported\n" and message in done.stderr


def test_the_layers_do_not_import_the_compiler():
    done = run("import sys, normrun.torch; print([name in sys.modules for name in ('torch._dynamo', 'sympy')])")
    assert done.stdout == "[False, False]\n", done.stderr
