"""What the chapters call safe, under torch.compile's default backend.

The code is the chapters' own. Each compiled gradient is compared with the uncompiled one in
float64, which the chapter checks.
"""

import copy
import sys
from functools import partial
from types import ModuleType

import pytest
import torch
from myst_nb.core.read import read_myst_markdown_notebook
from torch import nn
from torch.nn.utils import parametrizations

from autograd_lab.book import INPLACE
from autograd_lab.fixed import spectral_norm
from book_site.listings import needed_by
from book_tools import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _float64_and_nothing_compiled():
    torch.compiler.reset()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def chapter(page, names):
    """Run just the statements of a chapter that define these names."""
    text = (ROOT / "chapters" / f"{page}.md").read_text(encoding="utf-8")
    cells = [c.source for c in read_myst_markdown_notebook(text).cells if c.cell_type == "code"]
    name = f"chapter_{page.replace('-', '_')}"
    module = sys.modules[name] = ModuleType(name)  # the compiler imports it by name
    exec("\n".join(needed_by(names, cells)), vars(module))
    return module


def outcome(program, *inputs):
    """`program` takes a function to compile with, then the inputs."""

    def gradients(wrap):
        torch.manual_seed(1)
        fresh = copy.deepcopy(inputs)
        leaves = [each.requires_grad_() for each in fresh if isinstance(each, torch.Tensor)]
        for module in (each for each in fresh if isinstance(each, nn.Module)):
            leaves += [weight for weight in module.parameters() if weight.requires_grad]
        output = program(wrap, *fresh)
        found = torch.autograd.grad(output.square().sum(), leaves, materialize_grads=True)
        return torch.cat([each.flatten() for each in (output, *found)])

    expected = gradients(lambda function: function)
    try:
        got = gradients(torch.compile)
    except RuntimeError as error:
        if INPLACE not in str(error):
            raise
        return "raises"
    return "correct" if torch.allclose(got, expected, rtol=1e-8, atol=1e-10) else "wrong"


def whole(function, *inputs):
    return outcome(lambda wrap, *given: wrap(function)(*given), *inputs)


@pytest.mark.parametrize("shape", [(4, 3), (96, 160)])
@pytest.mark.parametrize("layer", ["Cloned", "PyTorch", "plain", "package"])
def test_two_forwards_of_a_spectral_norm(layer, shape):
    expected = "raises" if layer in ("Cloned", "PyTorch") and shape == (4, 3) else "correct"
    book = chapter("spectral-norm", "Cloned, SpectralLinear")
    make = {
        "Cloned": book.Cloned,
        "PyTorch": lambda *shape: parametrizations.spectral_norm(nn.Linear(*shape)),
        "plain": book.SpectralLinear,
        "package": lambda *shape: spectral_norm(nn.Linear(*shape)),
    }

    def twice(wrap, critic, x):
        critic = wrap(critic)
        return critic(x[0]) - critic(x[1]).tanh()

    assert outcome(twice, make[layer](*shape), torch.randn(2, 8, shape[0])) == expected


def write_after_call(wrap, function, h):
    h = h * 1
    result = wrap(function)(h)
    h += 1
    return result


def test_a_clone_holds_only_on_the_same_side_as_the_write():
    def both_inside(x):
        p = x.softmax(1).clone()
        p[:, 2] = 0
        return p

    def both_outside(wrap, x):
        p = wrap(lambda x: x.softmax(1))(x).clone()
        p[:, 2] = 0
        return p

    def of_the_result(wrap, x):
        p = wrap(lambda x: x.softmax(1).clone())(x)
        p[:, 2] = 0
        return p

    def of_the_argument(wrap, x):
        return write_after_call(wrap, lambda h: h.clone().sin(), x)

    x = torch.randn(2, 3)
    assert whole(both_inside, x) == outcome(both_outside, x) == "correct"
    assert outcome(of_the_argument, x) == outcome(of_the_result, x) == "raises"


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_the_default_backend_agrees_with_at_scales_lighter_one():
    book, x = chapter("at-scale", "doubled, wave, add_wave"), torch.randn(4, 3)
    with pytest.raises(RuntimeError, match=INPLACE):
        torch.compile(book.doubled)(x.clone().requires_grad_())
    assert outcome(lambda wrap, x: book.add_wave(wrap(book.wave), x), x) == "raises"
    assert whole(partial(book.add_wave, book.wave), x) == "correct"


def test_the_safe_writes_of_saves():
    book, x = chapter("saves", "residual, mended, overwrite, reuse_input"), torch.randn(4, 3)
    assert whole(book.residual, nn.BatchNorm1d(3), x) == "correct"
    assert whole(book.mended, x) == "correct"
    assert whole(lambda x: x.clone().sin_(), x) == "correct"
    assert whole(lambda x: book.overwrite(torch.tanh, x, "input"), x) == "correct"
    assert whole(lambda x: book.overwrite(torch.square, x, "output"), x) == "correct"
    assert whole(book.reuse_input, nn.Linear(3, 3).requires_grad_(False), x) == "correct"


def test_the_charts_fixes():
    book = chapter("chart", "fill, with_list, with_chart, cky")
    layer, x = nn.Linear(1, 1), torch.randn(10, 1)
    for fix in partial(book.fill, read=torch.clone), book.with_list, book.with_chart:
        assert whole(fix, layer, x) == "correct"
        assert outcome(lambda wrap, layer, x, fix=fix: fix(wrap(layer), x), layer, x) == "correct"
    assert whole(partial(book.cky, logs=True), torch.randn(3, 3)) == "correct"


def test_the_fixes_of_feature_smoothing():
    book = chapter("fds", "PlainFDS, Statistics, smooth_cloned, smooth_scattered")
    encoder, x = nn.Sequential(nn.Linear(3, 4), nn.ReLU()), torch.randn(8, 3)
    labels, stats = torch.arange(8) // 4, book.Statistics()

    def both_bugs(wrap, encoder, x):
        fds, encoder = book.PlainFDS(4, 4), wrap(encoder)
        fds.update(encoder(x), labels)
        smoothed = wrap(fds)(encoder(x), labels)
        fds.update(encoder(2 * x), labels)
        return smoothed

    assert outcome(both_bugs, encoder, x) == "correct"
    for smooth in book.smooth_cloned, book.smooth_scattered:
        assert whole(lambda net, x, f=smooth: f(net(x), labels, stats), encoder, x) == "correct"


def test_the_tree_lstms_fixes():
    book = chapter("tree-lstm", "PlainTreeLSTM, encode, tree")
    assert whole(book.encode, nn.Linear(3, 3), torch.randn(3, 3)) == "correct"
    model = book.PlainTreeLSTM(3, 3)
    assert whole(lambda net, x: net(x, book.tree), model, torch.randn(5, 3)) == "correct"


def test_a_gan_can_take_turns_but_may_be_refused_retain_graph():
    book = chapter("training-loops", "new_gan, take_turns, step_together")

    def trained(order, wrap):
        torch.manual_seed(0)
        G, D, *optimizers = book.new_gan()
        real, noise = (torch.randn(16, n, device=book.device) for n in (64, 8))
        for _ in range(2):
            order(wrap(G), wrap(D), *optimizers, real, noise)
        return [weight.grad for weight in G.parameters()], list(D.parameters())

    expected = trained(book.take_turns, lambda net: net)
    torch.testing.assert_close(trained(book.take_turns, torch.compile), expected)
    with pytest.raises(RuntimeError, match="retain_graph=False"):
        trained(book.step_together, torch.compile)
