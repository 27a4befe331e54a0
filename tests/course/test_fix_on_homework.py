"""What the instructors' page says of `autograd-lab fix`, tried on each starter."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from autograd_lab.exercises._catalogue import chapters, select

PAGE = (Path(__file__).parents[2] / "chapters" / "instructors.md").read_text(encoding="utf-8")
BOOK = select(chapters())
DRIVER = """
torch.manual_seed(0)
result = {call}
leaves = torch.utils._pytree.tree_leaves(result)
if tracked := [each for each in leaves if getattr(each, "requires_grad", False)]:
    sum((each * torch.rand_like(each)).sum() for each in tracked).backward()
"""


def listed(row):
    return re.findall(r"\{exercise\}`(.*?)`", re.search(rf"(?m)^\| {row}.*", PAGE)[0])


def passing_options(exercise, folder):
    """Say of each edit that `fix` offers whether it earns the marks."""
    driver = DRIVER.format(call=exercise.task.call(exercise.task.inputs[0]))
    script, source = folder / "homework.py", f"{exercise.setup}\n\n\n{exercise.starter}\n\n{driver}"
    script.write_text(source)
    command = [sys.executable, "-m", "autograd_lab", "fix", "--json=options.json", script.name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    passes = []
    for option in json.loads((folder / "options.json").read_text())["options"]:
        script.write_text(source)
        subprocess.run(["git", "apply"], input=option["diff"].encode(), cwd=folder, check=True)
        answer = script.read_text().partition("\ntorch.manual_seed(0)")[0]
        passes.append(bool(exercise.judge(exercise.task.load(answer))))
    return passes


@pytest.mark.slow
@pytest.mark.parametrize(
    "exercise", [each for each in BOOK if each.kind in ("fix", "optimise")], ids=lambda e: e.name
)
def test_the_page_says_which_starters_fix_solves(exercise, tmp_path):
    solved = any(passing_options(exercise, tmp_path))
    assert solved == (exercise.name in listed("It solves"))


def test_the_page_accounts_for_every_fix_exercise():
    kinds = sorted(each.name for each in BOOK if each.kind == "fix")
    assert sorted(listed("It solves") + listed("It does not solve")) == kinds


def test_the_graded_assignment_holds_none_that_a_tool_answers():
    [names] = re.findall(r"autograd-lab assign (.*) --seed 7 --out graded", PAGE)
    for each in select(names.split()):
        assert each.varies
        assert not each.is_question
        assert each.name not in listed("It solves")
