"""What a call writes is known beforehand, from its schema or by comparing."""

import subprocess
import sys
from importlib import import_module

import pytest
import torch
from programs import traced
from torch.utils import cpp_extension

from autograd_lab._capture.torch_api.operators import effect_of

CHANGE_NO_VALUE = {"requires_grad_", "detach_", "rename_", "record_stream", "retain_grad"}
CHANGE_NO_VALUE |= {"_coalesced_"}


def overloads():
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        name, _, overload = name.partition(".")
        if namespace == "aten" and name not in CHANGE_NO_VALUE:
            yield name, getattr(getattr(torch.ops.aten, name), overload or "default")


def test_every_write_that_an_operator_declares_is_foreseen():
    swept, missed = 0, []
    for name, overload in overloads():
        arguments = overload._schema.arguments
        written = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}
        if not written:
            continue
        swept += 1
        given = {each.name: torch.ones(()) for each in arguments}
        args = tuple(given[each.name] for each in arguments if not each.kwarg_only)
        kwargs = {each.name: given[each.name] for each in arguments if each.kwarg_only}
        bindings = (
            getattr(owner, name, None)
            for owner in (torch._C._VariableFunctions, torch._C._nn, torch._C.TensorBase)
        )
        for function in filter(None, (overload, overload.overloadpacket, *bindings)):
            targets = set(map(id, effect_of(function).targets(args, kwargs)))
            missed += [(function, each) for each in written if id(given[each]) not in targets]
    assert swept > 1000
    assert missed == []


def fused_adam(state):
    one = [torch.ones(3)]
    options = {"lr": 0.1, "beta1": 0.5, "beta2": 0.5, "weight_decay": 0.0, "eps": 1e-8}
    torch._fused_adam_(
        one,
        [3 * one[0]],
        [state],
        [one[0].clone()],
        [],
        [torch.ones(())],
        amsgrad=False,
        maximize=False,
        **options,
    )


def undeclared(x: torch.Tensor, factor: float) -> torch.Tensor:
    x.data.mul_(factor)
    return x.sum()


if hasattr(torch.library, "custom_op"):
    register = torch.library.custom_op("autograd_lab_tests::undeclared", mutates_args=())
    undeclared = register(undeclared)
else:  # torch 2.3
    torch.library.define("autograd_lab_tests::undeclared", "(Tensor x, float factor) -> Tensor")
    torch.library.impl("autograd_lab_tests::undeclared", "cpu", undeclared)
    undeclared = torch.ops.autograd_lab_tests.undeclared

WRITES = {
    "apply_": lambda state: state.apply_(lambda value: value + 1),
    "map_": lambda state: state.map_(torch.ones(3), lambda a, b: a + b),
    "statistics": lambda s: torch.batch_norm_update_stats(torch.randn(4, 3), s, torch.ones(3), 0.5),
    "noise": lambda state: torch._C._nn.rrelu_with_noise(-torch.ones(3), state, 0.1, 0.3, True),
    "fused": fused_adam,
    "custom": lambda state: undeclared(state, 2.0),
}


def with_write(write):
    x, state = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (x * state).sum()
    write(state.data)
    loss.backward()


def assert_blamed(write):
    (finding,) = traced(with_write, write, raises=False).findings
    assert (finding.kind, finding.values) == ("silent", "changed")
    code = write.__code__
    assert [each.file for each in finding.writes] == [code.co_filename]
    assert 0 <= finding.writes[0].line - code.co_firstlineno <= 3


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_moves_no_counter_gets_its_line(name):
    assert_blamed(WRITES[name])


def test_a_custom_operator_that_changes_nothing_is_not_blamed():
    assert traced(with_write, lambda state: undeclared(state, 1.0), raises=False).findings == []


def test_a_kernel_that_a_library_launches_on_an_address(tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    library.mkdir()
    source = "import ctypes\ndef clear(x):\n    ctypes.memset(x.data_ptr(), 0, x.nbytes)\n"
    (library / "launcher.py").write_text(source)
    monkeypatch.syspath_prepend(library)
    assert_blamed(lambda state: import_module("launcher").clear(state))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="calls the compiler as on Linux")
def test_a_cpp_extension(tmp_path, monkeypatch):
    import sysconfig

    (tmp_path / "k.cpp").write_text(
        "#include <torch/csrc/utils/pybind.h>\n"
        'PYBIND11_MODULE(kernels, m) { m.def("poke", [](at::Tensor x) {'
        " x.data_ptr<float>()[0] = 5; }); }"
    )
    folders = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    lib = cpp_extension.library_paths()[0]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", "-w", "k.cpp", "-o", "kernels.so"]
    command += [*(f"-I{each}" for each in folders), f"-L{lib}", f"-Wl,-rpath,{lib}"]
    subprocess.run([*command, "-lc10", "-ltorch_cpu", "-ltorch_python"], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    for _ in ("imported in the trace", "imported before it"):
        assert_blamed(lambda state: import_module("kernels").poke(state))
    assert type(sys.modules["kernels"].poke) is type(len)
