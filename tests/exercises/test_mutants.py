"""Every slip in a solution fails, unless it is listed here as computing the same thing."""

from pathlib import Path

import pytest
from exercises.mutants import Helpers, mutants

from autograd_lab.exercises._catalogue import chapters, select
from autograd_lab.exercises._source import run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::SyntaxWarning")]

CODED = [each for each in select(chapters()) if not each.is_question]
EXERCISES = CODED + [each for each in select([e.name for e in CODED], seed=7) if each.varies]

# Part of the changed line, and why the change is none.
SAME = {
    "at-scale-2": {"advance, visible.clone(), h,": "the two are only multiplied"},
    "chart-3": {
        "for i in range(2, ": "a column past the end is empty",
        "chart[:, i:i + 2] =": "the extra column is written again",
    },
    "chart-5": {
        "if chart else 0": "only the first cell has none before it",
        "for across, down in": "the moves are symmetric",
        "logsumexp(-1)": "there is one dimension",
    },
    "choosing-a-fix-3": {
        "torch.arange(logits.shape[1])": "the default device is the inputs'",
        "device=lengths.device": "the inputs share a device",
    },
    "choosing-a-fix-4": {
        "range(len(slopes))": "it has the shape of x",
        "zeros_like(slopes)": "it has the shape of x",
    },
    "fds-2": {"model.zero_grad()": "set_to_none is the default"},
    "fds-4": {"for k in labels.unique():": "a tensor indexes as its number does"},
    "fds-5": {"usable = var != 0": "no variance is negative"},
    "mini-4": {"view.cells = x.cells.T": "x[:] has the cells of x"},
    "saves-4": {"(x >= 0)": "only the slope at exactly 0 differs, where ReLU has none"},
    "silent-3": {"saved_tensors[-1]": "there is one save"},
    "spectral-norm-3": {"sigma = v @ (": "a dot product commutes"},
    "spectral-norm-4": {"sigma = v @ (": "a dot product commutes"},
    ("spectral-norm-5", 7): dict.fromkeys(
        ["u = F.conv2d(v, kernel)", "transpose2d(u, kernel))", "F.conv2d(v, kernel).norm()"],
        "this variant's padding of 0 is the default",
    ),
    "training-loops-2": {
        "maker_loss = -judge_loss": "the other term does not depend on the maker",
        "inputs=judge.parameters()": "any iterable will do",
        "inputs=maker.parameters()": "any iterable will do",
    },
    "training-loops-3": {"cell.zero_grad()": "the optimizer has just the cell's parameters"},
    "tree-lstm-3": {"counts = total.new_zeros": "it has the dtype and device of rows"},
    "tree-lstm-5": {
        "zeros = child_h.new_zeros": "the inputs share a dtype and a device",
        "zeros = child_c.new_zeros": "the inputs share a dtype and a device",
        "child_c.shape[1])": "h and c have one width",
    },
    "views-4": {"helpers.detached(gates)[1] += 1": "adding 1 to a fresh copy has a slope of 1"},
}


def passes(exercise, source):
    helpers = Helpers()
    answer = run(f"{exercise.setup}\n{source}", "mutant", {"helpers": helpers})
    # Detaching what needs no gradient leaves the very same program.
    return exercise.judge(answer[exercise.answer_name]) and (
        helpers.changed or "helpers." not in source
    )


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda each: f"{each.name}-{each.seed}")
def test_each_mutant_that_computes_something_else_fails(exercise):
    survivors = [label for label, source in mutants(exercise.solution) if passes(exercise, source)]
    same = SAME.get(exercise.name, {}) | SAME.get((exercise.name, exercise.seed), {})
    # An entry excuses one mutant, so that it cannot hide another of the same line.
    for part in same:
        excused = next((label for label in survivors if part in label), None)
        assert excused or exercise.seed is not None, f"{part!r} now fails, though {same[part]}"
        survivors = [label for label in survivors if label is not excused]
    assert survivors == []


def test_the_docs_give_the_count():
    text = (Path(__file__).parents[2] / "docs" / "exercises.md").read_text(encoding="utf-8")
    count = sum(len(mutants(each.solution)) for each in EXERCISES)
    assert f"{count:,} mutants" in text
    assert f"{sum(map(len, SAME.values()))} slips" in text
