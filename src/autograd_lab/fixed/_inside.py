"""CKY over span scores: the sum over all binary trees, span marginals and the best tree."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from autograd_lab.fixed._host import refuse, to_device, unwrapped
from autograd_lab.fixed._precision import widen

_Lengths = Tensor | Sequence[int] | None
_Reduce = Callable[[Tensor], Tensor]


def _cky(scores: Sequence[Tensor], reduce: _Reduce) -> Tensor:
    """From each width's scores[1, start, batch], the total of every span."""
    totals = [scores[0]]  # one word wide
    # left[k, i] and right[k, i] are the two parts of the span
    # that starts at word i, when it is split after k + 1 words.
    left = right = scores[0][:0]
    for wider in scores[1:]:
        # The spans just finished are the longest parts of the next.
        left = torch.cat([left, totals[-1]])[:, :-1]
        right = torch.cat([totals[-1], right])[:, 1:]
        totals.append(reduce(left + right) + wider)
    return torch.cat(totals, dim=1)[0]


def _logsumexp(splits: Tensor) -> Tensor:
    """Like `logsumexp`, but backward reuses the exponentials. It overwrites its finite input."""
    values = splits.detach()
    top = values.amax(0, keepdim=True)
    values.sub_(top)  # a constant shift, which autograd need not record
    return splits.exp_().sum(0, keepdim=True).log() + top


def _max(splits: Tensor) -> Tensor:
    # `max` sends the whole gradient to one winner; `amax` would share it between tied trees.
    return splits.max(0, keepdim=True).values


def _by_width(scores: Tensor) -> Sequence[Tensor]:
    """The diagonals of scores[batch, first, last], each as [1, first, batch]."""
    # One gather, because backward would answer each `diagonal` with a whole table of zeros.
    words = scores.shape[1]
    first, last = torch.triu_indices(words, words, device=scores.device)
    places = (first * words + last)[(last - first).argsort(stable=True)]
    return scores.flatten(1).T.index_select(0, places)[None].split([*range(words, 0, -1)], dim=1)


def inside(scores: Tensor, lengths: _Lengths = None) -> Tensor:
    """The log of the sum, over all binary trees, of exp(the tree's score).

    A tree's score is the sum of the scores of its spans, including each single word and the whole
    sentence. Time and memory are O(batch × words³). Half-precision scores are added in float32.

    Args:
        scores: [batch, words, words]. `scores[b, i, j]` is for the span from word i to word j,
            inclusive, and -inf forbids that span. Entries with j < i or j >= lengths[b] are
            ignored, even if they are NaN.
        lengths: [batch] integers from 1 to words; by default, all the words.

    Returns:
        [batch], with the dtype and device of `scores`. A sentence with no allowed tree gets -inf,
        and a gradient of zero. One with a NaN score gets NaN.
    """
    return _total(scores, _checked(scores, lengths), _logsumexp)


def span_marginals(scores: Tensor, lengths: _Lengths = None) -> Tensor:
    """The probability that each span is in the tree, if trees are drawn by exp(score).

    This is the gradient of `inside`. It can be differentiated in turn, and works under `no_grad`,
    `inference_mode` and `torch.func`.

    Args:
        scores: As for `inside`.
        lengths: As for `inside`.

    Returns:
        A tensor like `scores`. It is zero for ignored and forbidden spans, and throughout a
        sentence with no allowed tree. A NaN score makes its sentence's other marginals NaN.
    """
    return _gradient(scores, _checked(scores, lengths), _logsumexp)


def best_tree(scores: Tensor, lengths: _Lengths = None) -> Tensor:
    """The binary tree with the highest score. Among equals, it takes the earliest split.

    Args:
        scores: As for `inside`.
        lengths: As for `inside`.

    Returns:
        A boolean tensor shaped like `scores`, true at the tree's 2 × length - 1 spans, or nowhere
        if the sentence has no allowed tree. `.nonzero()` lists them.

    Raises:
        ValueError: A score that is not ignored is NaN, so no tree is the best.
    """
    lengths = _checked(scores, lengths)
    chosen = _gradient(scores.detach(), lengths, _max)
    refuse(chosen.isnan(), "scores contain NaN, so no tree is the best")
    return chosen > 0


def _total(scores: Tensor, lengths: Tensor, reduce: _Reduce) -> Tensor:
    words = scores.shape[1]
    work = widen(scores)
    padding = torch.arange(words, device=scores.device) >= lengths[:, None]
    # The gradient of logsumexp over nothing but -inf is NaN. So a finite floor stands in for
    # -inf: low enough that its exp is zero, high enough that a tree of them cannot overflow.
    floor = torch.finfo(work.dtype).min / (4 * words)
    work = work.masked_fill(padding[:, None, :], 0)
    work = work.masked_fill(work < floor, floor)  # `clamp` would give a NaN a gradient of zero
    # A sentence is the first span of its width, after words + (words - 1) + ... narrower ones.
    narrower = (lengths - 1) * (2 * words - lengths + 2) // 2
    total = _cky(_by_width(work), reduce).gather(0, narrower[None])[0]
    return total.masked_fill(total < floor / 2, -math.inf).to(scores.dtype)


def _gradient(scores: Tensor, lengths: Tensor, reduce: _Reduce) -> Tensor:
    def objective(source: Tensor) -> Tensor:
        total = _total(source, lengths.clone(), reduce)
        # Backward would not pass a NaN on through a sum or a maximum.
        return (total * torch.ones_like(total).masked_fill(total.isnan(), math.nan)).sum()

    if torch._C._are_functorch_transforms_active():  # where `requires_grad_` is not allowed
        return torch.func.grad(objective)(scores)
    differentiable = scores.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        # Tensors made in inference mode cannot enter a graph, but their clones can. A clone also
        # keeps this inner backward from running the caller's hooks on `scores`.
        with torch.set_grad_enabled(differentiable):
            source = scores.clone()
        source.requires_grad_()
        return torch.autograd.grad(objective(source), source, create_graph=differentiable)[0]


def _checked(scores: Tensor, lengths: _Lengths) -> Tensor:
    """Check both arguments, and return the lengths as a tensor beside the scores."""
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        kind = scores.dtype if isinstance(scores, Tensor) else type(scores).__name__
        raise TypeError(f"scores must be a floating-point tensor, got {kind}")
    if scores.ndim != 3 or scores.shape[1] != scores.shape[2] or scores.shape[1] == 0:
        raise ValueError(
            "scores must have shape [batch, words, words], with at least one word, "
            f"got {list(scores.shape)}"
        )
    batch, words, _ = scores.shape
    if lengths is None:
        return torch.full((batch,), words, device=scores.device)

    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if lengths.shape != (batch,):
        raise ValueError(
            f"lengths must have shape [{batch}], one for each sentence, got {list(lengths.shape)}"
        )
    if batch and (lengths.is_floating_point() or lengths.dtype == torch.bool):
        raise TypeError(f"lengths must be integers, got {lengths.dtype}")
    lengths = lengths.to(torch.int64, copy=True)
    values = unwrapped(lengths)
    outside = (values < 1) | (values > words)
    refuse(
        outside,
        "lengths must be from 1 to the number of words",
        lambda: f"lengths must be from 1 to {words}, got {int(values[outside][0])}",
    )
    return to_device(lengths, scores.device)
