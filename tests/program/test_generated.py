import subprocess
import sys

from conftest import PROGRAM, ROOT


def test_the_files_that_come_from_the_op_table_are_current():
    command = [sys.executable, ROOT / "tools/generate.py", PROGRAM, "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
