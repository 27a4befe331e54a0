"""A right answer passes however it spells float32, and a budget counts whatever is kept."""

import pytest

from autograd_lab.exercises._catalogue import find
from autograd_lab.exercises._source import edit, run

ONE_HOT = "nn.functional.one_hot(parents, nodes).T"


def judged(name, *edits, start="solution", before=""):
    exercise = find(name)
    source = getattr(exercise, start)
    for old, new in edits:
        source = edit(source, old, new)
    # As in a notebook, the cell itself runs in float32.
    names = run(f"import numpy as np\n{exercise.setup}\n{before}\n{source}", "cell")
    return exercise.judge(names[exercise.answer_name])


@pytest.mark.parametrize(
    "total",
    [
        f"{ONE_HOT}.float() @ rows",
        f"{ONE_HOT}.to(torch.float32) @ rows",
        f"{ONE_HOT}.type(torch.FloatTensor) @ rows",
        f"{ONE_HOT}.float() @ rows.float()",
        f"torch.tensor({ONE_HOT}.tolist(), dtype=torch.float) @ rows",
        f"torch.from_numpy({ONE_HOT}.numpy().astype(np.float32)) @ rows",
        "torch.zeros(total.shape, dtype=torch.float32).index_add_(0, parents, rows)",
        "EYE[:nodes, parents] @ rows",
    ],
)
def test_an_answer_written_for_float32_passes(total):
    swap = "total.index_add(0, parents, rows)", total
    result = judged("tree-lstm-3", swap, before="EYE = torch.eye(9)")
    assert result.status == "passed", result
    assert "could not be traced" not in result.message


def test_float32_in_a_backward_or_a_checkpoint_passes():
    summed = "nn.functional.one_hot(rows, ctx.shape[0]).T.float() @ grad"
    assert judged("tree-lstm-4", ("grad.new_zeros(ctx.shape).index_add(0, rows, grad)", summed))
    assert judged("at-scale-2", ("h * visible", "h @ visible.float().diag()"))


def test_float32_hides_no_mistake():
    result = judged(
        "tree-lstm-3", ("total.index_add(0, parents, rows)", f"{ONE_HOT}.float() @ rows.detach()")
    )
    assert result.effect == "missing gradient"
    assert (
        judged("choosing-a-fix-2", (".relu()", ".float().relu()"), start="starter").effect
        == "over budget"
    )


@pytest.mark.parametrize("cast", [".float()", ".to(torch.float32)"])
def test_a_cast_to_float32_is_no_copy(cast):
    result = judged("first-aid-3", ("(hidden)", f"(hidden{cast})"), start="starter")
    assert result.effect == "raises"
    assert "makes no copy" in result.message


def spent(result):
    return int(result.message.split("keeps ")[1].split()[0].replace(",", ""))


@pytest.mark.parametrize(
    "copy",
    [
        "states.numpy(force=True).copy()",
        "np.array(states.tolist())[:1]",
        "states.tolist()",
        "states.numpy(force=True).tobytes()",
        "torch.from_numpy(np.array(states.tolist()))",
        "{'table': (np.array(states.tolist()),)}",
    ],
)
def test_a_copy_on_ctx_counts_in_any_form(copy):
    result = judged("tree-lstm-4", ("ctx.shape =", f"ctx.kept, ctx.shape = {copy},"))
    assert result.effect == "over budget"
    assert spent(result) - spent(judged("tree-lstm-4")) == 48 * 50 * 4 * 8


def test_what_a_hook_packs_counts():
    hooks = "torch.autograd.graph.saved_tensors_hooks(lambda t: np.array(t.tolist()), torch.tensor)"
    result = judged("saves-4", ("return", f"with {hooks}:\n        return"), start="starter")
    assert result.effect == "over budget"
    assert spent(result) >= 16_000


def test_a_small_array_on_ctx_is_within_the_budget():
    source = next(each.source for each in find("saves-4").task.cheats if "ctx" in each.source)
    source = edit(
        edit(source, "x.numpy(force=True).copy()", "x.numpy(force=True) > 0"), "ctx.x > 0", "ctx.x"
    )
    exercise = find("saves-4")
    result = exercise.judge(exercise.task.load(source))
    assert result.status == "passed"
    assert 2000 <= spent(result) <= 2100
