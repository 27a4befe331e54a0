"""The tracer on code that we did not write. Every model is tiny and random: nothing is fetched."""

import linecache
import os
import random
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from programs import INPLACE

from autograd_lab import trace

os.environ["HF_HUB_OFFLINE"] = "1"

_LIBRARIES = ("lightning", "stable_baselines3", "transformers")
collect_ignore = [f"test_{name}.py" for name in _LIBRARIES if not find_spec(name)]
if not all(map(find_spec, ("accelerate", "lightning", "peft"))):
    collect_ignore.append("test_distributed.py")


def _seeded(train):
    """Give all that `train` leaves behind: its tensors, and the state of each random stream."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    tensors = [*train(), torch.get_rng_state()]
    bits = [each.detach().cpu().numpy().tobytes() for each in tensors]
    return bits, random.random(), np.random.random()


@pytest.fixture
def check_harmless():
    """Check that a correct run gets no finding and changes no bit, and that it was all seen."""

    def check(train, backwards):
        plain = _seeded(train)
        with trace() as t:
            traced = _seeded(train)
        assert t.findings == [], t.report()
        assert t._result().notes == []
        assert t._result().backwards >= backwards
        assert traced == plain

    return check


@pytest.fixture
def check_located():
    """Check that a run with a planted bug is blamed on the line that ends in `# planted`."""

    def check(train, kind):
        if kind == "stale":
            with pytest.raises(RuntimeError, match=INPLACE), trace() as t:
                _seeded(train)
        else:
            with trace() as t:
                traced = _seeded(train)
            assert traced == _seeded(train)
        assert t.findings, t.report()
        for finding in t.findings:
            lines = [linecache.getline(each.file, each.line) for each in finding.writes]
            assert finding.kind == kind, t.report()
            assert any(line.endswith("# planted\n") for line in lines), t.report()
        return t.findings

    return check
