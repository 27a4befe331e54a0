import json
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot pretend to have a device",
)
def test_verdict_and_check_work_on_a_device_with_no_float64():
    program = Path(__file__).with_name("no_float64.py")
    run = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout.splitlines()[-1]) == {
        "a module": "correct",
        "tensors made and closed over": "correct",
        "a reference": "correct",
        "a write": "raises",
        "a hidden write": "wrong",
        "a solution": "passed",
        "a wrong answer": "wrong value",
        "the model's device": "pretend",
    }
