import math

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import autograd_lab
from autograd_lab.fixed import best_tree, inside, span_marginals

EXACT = {"rtol": 1e-9, "atol": 1e-9}


def trees(first, last):
    """Every binary tree over these words, each as a list of its spans."""
    if first == last:
        return [[(first, last)]]
    return [
        [(first, last), *left, *right]
        for split in range(first, last)
        for left in trees(first, split)
        for right in trees(split + 1, last)
    ]


def by_enumeration(scores, length):
    """The log-partition, marginals and best tree of one sentence."""
    marginals, best = torch.zeros_like(scores), torch.zeros_like(scores, dtype=torch.bool)
    values = scores.tolist()
    scored = [(sum(values[i][j] for i, j in tree), tree) for tree in trees(0, length - 1)]
    total = sum(math.exp(score) for score, _ in scored)
    if total == 0:
        return scores.new_tensor(-math.inf), marginals, best
    for score, tree in scored:
        for span in tree:
            marginals[span] += math.exp(score) / total
    for span in max(scored)[1]:
        best[span] = True
    return scores.new_tensor(math.log(total)), marginals, best


def everything(scores, lengths=None):
    return [function(scores, lengths) for function in (inside, span_marginals, best_tree)]


def random_scores(device, batch=3, words=5):
    return torch.randn(batch, words, words, dtype=torch.float64, device=device)


@pytest.mark.parametrize("forbidden", [0.0, 0.1, 0.3])
@pytest.mark.parametrize("words", range(1, 8))
def test_matches_enumeration(device, words, forbidden):
    scores = random_scores(device, 6, words)
    scores[torch.rand_like(scores) < forbidden] = -math.inf
    lengths = [words, *torch.randint(1, words + 1, (5,)).tolist()]
    rows = [by_enumeration(*pair) for pair in zip(scores, lengths, strict=True)]
    expected = [torch.stack(column) for column in zip(*rows, strict=True)]

    scores[torch.ones_like(scores).tril(-1).bool()] = math.nan
    for row, length in zip(scores, lengths, strict=True):
        row[:, length:] = math.nan
    assert_close(everything(scores, lengths), expected, **EXACT)
    inside(scores.requires_grad_(), torch.tensor(lengths, device=device)).sum().backward()
    assert_close(scores.grad, expected[1], **EXACT)


def test_zero_scores_count_the_trees(device):
    scores = torch.zeros(1, 60, 60, dtype=torch.float64, device=device)
    catalan = math.comb(118, 59) // 60
    assert inside(scores).item() == pytest.approx(math.log(catalan), abs=1e-9)


def test_ties_give_one_tree(device):
    tree = best_tree(torch.zeros(1, 4, 4, device=device))[0]
    assert tree.nonzero().tolist() == [[0, 0], [0, 3], [1, 1], [1, 3], [2, 2], [2, 3], [3, 3]]


@pytest.mark.parametrize("function", [inside, span_marginals])
def test_gradcheck(device, function):
    scores = random_scores(device, 2, 4)
    scores[0, 0, 1] = scores[0, 1, 2] = -math.inf  # so words 0 to 2 have no tree
    scores.requires_grad_()
    assert gradcheck(lambda x: function(x, [4, 3]), scores)
    assert gradgradcheck(lambda x: function(x, [4, 3]), scores)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_no_allowed_tree(device, dtype):
    scores = torch.full((2, 30, 30), -math.inf, dtype=dtype, device=device, requires_grad=True)
    total, marginals, tree = everything(scores, [30, 1])
    assert total.tolist() == [-math.inf, -math.inf]
    assert not marginals.any()
    assert not tree.any()
    assert not torch.autograd.grad((marginals + 1).square().sum(), scores)[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_lower_precision(device, dtype, autocast):
    scores = random_scores(device, 3, 20).to(dtype)
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        total, marginals, _ = everything(scores)
    assert_close(total, inside(scores.double()).to(dtype))
    assert_close(marginals, span_marginals(scores.double()).to(dtype))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(device, mode):
    scores = random_scores(device).requires_grad_()
    expected = everything(scores, [5, 2, 3])
    with mode():
        assert_close(everything(scores * 1, [5, 2, 3]), expected, **EXACT)
        assert not span_marginals(scores).requires_grad


@pytest.mark.parametrize("length", [1, 2, 4])
@pytest.mark.parametrize("where", ["everywhere", "a word", "the sentence"])
def test_a_nan_score_shows_in_its_own_sentence(where, length):
    scores, lengths = random_scores("cpu", 2), [length, 5]
    total, marginals, _ = everything(scores, lengths)
    span = {"everywhere": (...,), "a word": (0, 0), "the sentence": (0, length - 1)}[where]
    scores[0][span] = total[0] = math.nan
    marginals[0][marginals[0] > 0] = math.nan
    assert_close(inside(scores, lengths), total, equal_nan=True)
    assert_close(span_marginals(scores, lengths), marginals, equal_nan=True)
    with pytest.raises(ValueError, match="scores contain NaN"):
        best_tree(scores, lengths)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")  # inside forward mode
def test_every_way_to_differentiate_marginals_gives_finite_differences(device):
    scores, step = random_scores(device, 2, 4), random_scores(device, 2, 4)
    scores[0, 0, 1] = -math.inf

    def marginals(x):
        return span_marginals(x, [4, 3])

    expected = (marginals(scores + 1e-6 * step) - marginals(scores - 1e-6 * step)) / 2e-6
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(marginals(forward_ad.make_dual(scores, step))).tangent
    # The Jacobian is a Hessian, and so symmetric.
    found = [
        dual,
        torch.func.jvp(marginals, (scores,), (step,))[1],
        torch.func.grad(lambda x: (marginals(x) * step).sum())(scores),
        torch.tensordot(torch.func.jacrev(marginals)(scores), step, 3),
        torch.tensordot(torch.func.jacfwd(marginals)(scores), step, 3),
    ]
    assert_close(found, [expected] * 5, rtol=0, atol=1e-7)


def test_vmap_over_scores_and_lengths(device):
    scores = random_scores(device, 6).requires_grad_()
    lengths = torch.tensor([5, 2, 3, 1, 4, 5], device=device)
    mapped = torch.func.vmap(everything)(scores.view(2, 3, 5, 5), lengths.view(2, 3))
    results = [each.flatten(0, 1) for each in mapped], everything(scores, lengths)
    assert_close(*results, **EXACT)
    slopes = [torch.autograd.grad(each[1].square().sum(), scores) for each in results]
    assert_close(*slopes, **EXACT)


def test_the_tracer_finds_nothing(device):
    with autograd_lab.trace() as t:
        total, marginals, _ = everything(random_scores(device).requires_grad_(), [5, 2, 3])
        (total.sum() + marginals.square().sum()).backward()
    assert not t.findings


def test_marginals_leave_the_scores_alone(device):
    scores, calls = random_scores(device), []
    span_marginals(scores)
    assert not scores.requires_grad
    scores.requires_grad_().register_hook(calls.append)
    span_marginals(scores)
    assert scores.grad is None
    assert not calls


@pytest.mark.parametrize("lengths", [None, [5, 2, 3]])
def test_makes_nothing_on_the_default_device(device, lengths):
    scores = random_scores(device)
    expected = everything(scores, lengths)
    with torch.device("meta"):
        actual = everything(scores, lengths)
    assert_close(actual, expected, **EXACT)


@pytest.mark.parametrize("lengths", [None, []])
def test_empty_batch(device, lengths):
    shapes = [result.shape for result in everything(random_scores(device, 0), lengths)]
    assert shapes == [(0,), (0, 5, 5), (0, 5, 5)]


@pytest.mark.parametrize("function", [inside, span_marginals, best_tree])
@pytest.mark.parametrize(
    ("scores", "lengths", "error", "message"),
    [
        ([[[0.0]]], None, TypeError, "scores must be a floating-point tensor, got list"),
        (torch.zeros(1, 2, 2).long(), None, TypeError, "scores .* got torch.int64"),
        (torch.zeros(2, 2), None, ValueError, r"scores must have shape .* got \[2, 2\]"),
        (torch.zeros(1, 2, 3), None, ValueError, "scores must have shape"),
        (torch.zeros(1, 0, 0), None, ValueError, "at least one word"),
        (torch.zeros(1, 2, 2), [1, 2], ValueError, r"lengths must have shape \[1\]"),
        (torch.zeros(1, 2, 2), [1.5], TypeError, "lengths must be integers"),
        (torch.zeros(1, 2, 2), [0], ValueError, "lengths must be from 1 to 2, got 0"),
        (torch.zeros(1, 2, 2), [3], ValueError, "lengths must be from 1 to 2, got 3"),
    ],
)
def test_bad_input(function, scores, lengths, error, message):
    with pytest.raises(error, match=message):
        function(scores, lengths)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(device, backend):
    torch.compiler.reset()
    scores = random_scores(device).requires_grad_()
    lengths = torch.tensor([5, 2, 3])
    compiled = torch.compile(inside, backend=backend, fullgraph=True)
    total = compiled(scores, lengths)
    total.sum().backward()
    assert_close([total, scores.grad], everything(scores, lengths)[:2], **EXACT)
    with pytest.raises(RuntimeError, match="lengths must be from 1"):
        compiled(scores, lengths + 1)


@pytest.mark.slow
def test_compiled_marginals_and_best_tree(device):
    scores, lengths = random_scores(device), torch.tensor([5, 2, 3])
    compiled = torch.compile(everything, backend="aot_eager")
    assert_close(compiled(scores.detach(), lengths), everything(scores, lengths), **EXACT)
