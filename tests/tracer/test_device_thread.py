"""On a GPU, backward runs on a thread that has no Python frames. Findings must not depend on it."""

import json
import os
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn
from torch.utils import backend_registration
from torch.utils.checkpoint import checkpoint

from autograd_lab import trace


def linear(move):
    layer = nn.Linear(3, 3, bias=False)
    layer.weight = nn.Parameter(move(layer.weight.detach()))
    return layer


def stepped_weight(x, move, backward):
    layer = linear(move)
    pending = layer(x)  # saved
    backward(layer(x))
    torch.optim.SGD(layer.parameters(), lr=0.1).step()  # written
    backward(pending)


def stale_output(x, move, backward):
    y = x.sigmoid()  # saved
    y += 1  # written
    backward(y)


def through_data(x, move, backward):
    y = x.sigmoid()  # saved
    y.data.mul_(2)  # written
    backward(y)


def in_a_hook(x, move, backward):
    y = x.sigmoid()  # saved
    z = y + 1
    z.register_hook(lambda _: (y.data.mul_(2), None)[1])  # written
    backward(z)


def on_ctx(x, move, backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, value):
            ctx.value = value  # saved
            return value * value

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.value * grad

    hidden = x + 1
    y = Square.apply(hidden)
    hidden += 1  # written
    backward(y)


def in_a_checkpoint(x, move, backward):
    scale = move(torch.ones(3))
    # With no argument, the checkpoint asks for no random state, which the device lacks.
    y = checkpoint(lambda: (x * scale).sin(), use_reentrant=False)  # saved
    scale.mul_(2)  # written
    backward(y)


def second_backward(x, move, backward):
    y = x.sigmoid()  # saved
    backward(y)
    backward(y)


def correct(x, move, backward):
    backward(linear(move)(x).relu_())


KINDS = {
    stepped_weight: ["stale"],
    stale_output: ["stale"],
    through_data: ["silent"],
    in_a_hook: ["silent"],
    on_ctx: ["silent"],
    in_a_checkpoint: ["silent"],
    second_backward: ["refused"],
    correct: [],
}


def observe(program, move):
    torch.manual_seed(0)
    x, ones = move(torch.randn(2, 3)).requires_grad_(), move(torch.ones(2, 3))
    threads, error = set(), ""

    def backward(output):
        output.register_hook(lambda _: threads.add(threading.get_ident()))
        output.backward(ones)

    with trace() as t:
        try:
            program(x, move, backward)
        except RuntimeError as caught:
            error = str(caught)[:40]
    backward(x * 2)  # the thread must be left fit for use
    findings = [
        [f.kind, f.values, f.saved.code, [w.code for w in f.writes], f._backward.code]
        for f in t.findings
    ]
    elsewhere = threading.get_ident() not in threads
    return {"findings": findings, "error": error, "notes": t._result().notes}, elsewhere


@pytest.fixture(scope="module")
def on_device():
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot pretend to have a device")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("program", KINDS)
def test_a_finding_is_the_same_on_a_devices_thread(program, on_device):
    seen, elsewhere = on_device[program.__name__]
    assert elsewhere
    assert (seen, False) == observe(program, lambda tensor: tensor)
    assert [kind for kind, *_ in seen["findings"]] == KINDS[program]
    for kind, _, saved, writes, _ in seen["findings"]:
        assert saved.endswith("# saved")
        assert kind == "refused" or [each.split("# ")[-1] for each in writes] == ["written"]


if __name__ == "__main__":
    import pretend_device

    pretend_device.register()
    results = {each.__name__: observe(each, pretend_device.OnDevice) for each in KINDS}
    print(json.dumps(results), flush=True)
    os._exit(0)
