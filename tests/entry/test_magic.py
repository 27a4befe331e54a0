"""The magics, in a real kernel."""

import re
from textwrap import indent

import nbformat
import pytest
from nbclient import NotebookClient

SILENT = "y = x.exp()\ny.data.mul_(2)\ny.sum().backward()"
STALE = "y = x.sigmoid()\ny += 1\ny.sum().backward()"
BLOCK = "with trace(), trace():\n" + indent(STALE, "    ")
CELLS = {
    "load": "%load_ext autograd_lab\nimport torch\nx = torch.ones(2, requires_grad=True)",
    "modes": "modes = torch.overrides._get_current_function_mode_stack",
    "silent": f"%%trace t  # kept\n\n{SILENT}\n[each.kind for each in t.findings]",
    "stale": f"%%trace failed\n{STALE}",
    "after": "len(failed.findings), y.shape[0], len(modes())",
    "clean": "%%trace\n%env SOME_NAME=1\nx.sum().backward()\n5;",
    "stacked": "%%trace\n%%time\nx.sum().backward()",
    "syntax": "%%trace\nx = = 1",
    "bad name": "%%trace 1x\nprint('ran')",
    "bad word": "%trace of",
    "off in a cell": "%%trace\n%trace off",
    "on": "%trace on standing",
    "save": "z = x.tanh()",
    "write": "z.mul_(3);",
    "backward": "z.sum().backward()",
    "define": "def step():\n    " + SILENT.replace("\n", "\n    "),
    "loop": "for n in range(3):\n    step()\n    print('step', n)",
    "again": "step()",
    "idle": "pass",
    "nested": f"%%trace\n{STALE}",
    "so far": "%trace",
    "off": "%trace off",
    "untraced": f"{SILENT}\nlen(standing.findings)",
    "off twice": "%trace off",
    "forward": "from autograd_lab import trace\ndef forward():\n    return x.sigmoid()",
    "block": "with trace():\n    y = forward()\n    y += 1\n    y.sum().backward()",
    "chained": f"try:\n{indent(BLOCK, '    ')}\nexcept RuntimeError:\n    raise OSError",
    "caught": f"try:\n{indent(BLOCK, '    ')}\nexcept RuntimeError:\n    pass",
    "minimal": f"%xmode Minimal\n{BLOCK}",
    "unload": "%trace on\n%unload_ext autograd_lab\nmodes()",
}


class Cell:
    def __init__(self, cell, status):
        self.status = status
        self.label = f"cell {cell.execution_count}"
        self.printed = "".join(each.get("text", "") for each in cell.outputs)
        self.values = [each.data["text/plain"] for each in cell.outputs if "data" in each]
        self.errors = [each for each in cell.outputs if each.output_type == "error"]
        self.shown = self.printed + "".join("".join(each.traceback) for each in self.errors)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS.values())])
    statuses = []
    NotebookClient(
        notebook,
        allow_errors=True,
        on_cell_executed=lambda execute_reply, **_: statuses.append(
            execute_reply["content"]["status"]
        ),
    ).execute(cwd=tmp_path_factory.mktemp("notebook"))
    return dict(zip(CELLS, map(Cell, notebook.cells, statuses), strict=True))


def test_a_cell_keeps_its_value_and_its_line_numbers(cells):
    cell = cells["silent"]
    assert (cell.status, cell.values) == ("ok", ["['silent']"])
    assert re.search(rf"{cell.label}:3 +y = x.exp\(\)", cell.printed)
    assert re.search(rf"{cell.label}:4 +y.data.mul_", cell.printed)


def test_an_error_fails_the_cell_and_the_report_is_shown_once(cells):
    cell = cells["stale"]
    (error,) = cell.errors
    assert (cell.status, error.ename) == ("error", "RuntimeError")
    assert "y += 1" in cell.printed
    assert cell.shown.count("help:") == 1
    assert "__torch_function__" not in "".join(error.traceback)
    assert cells["after"].values == ["(1, 2, 0)"]


@pytest.mark.parametrize(
    ("name", "times"), [("block", 1), ("chained", 1), ("minimal", 1), ("caught", 0), ("unload", 0)]
)
def test_an_error_in_a_traced_block_shows_its_report_once(cells, name, times):
    assert cells[name].shown.count("help:") == times


def test_lines_of_different_cells_are_told_apart(cells):
    assert re.search(rf"{cells['forward'].label}:3 +return x.sigmoid", cells["block"].shown)
    assert re.search(rf"{cells['block'].label}:3 +y \+= 1", cells["block"].shown)


def test_a_cell_is_ordinary_ipython(cells):
    cell = cells["clean"]
    assert cell.values == []
    assert "SOME_NAME=1" in cell.printed
    assert "in 1 backward run" in cell.printed
    assert re.search("Wall time.*in 1 backward run", cells["stacked"].printed, re.S)
    assert [each.ename for each in cells["syntax"].errors] == ["SyntaxError"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("bad name", "'1x' is not"), ("bad word", "cannot read 'of'"), ("off in a cell", "cannot be")],
)
def test_misuse_is_explained(cells, name, cause):
    assert cells[name].status == "error"
    assert cause in cells[name].printed
    assert "ran" not in cells[name].printed.split()


def test_tracing_across_cells(cells):
    assert cells["save"].printed == cells["write"].printed == ""
    for name in ("save", "write", "backward"):
        assert re.search(
            f"{cells[name].label}:1 +{re.escape(CELLS[name])}", cells["backward"].printed
        )


def test_a_finding_is_told_once_in_each_cell_that_has_it(cells):
    told = {
        name: cells[name].printed.count("help:") for name in ("loop", "again", "idle", "nested")
    }
    assert told == {"loop": 1, "again": 1, "idle": 0, "nested": 1}
    assert cells["loop"].printed.index("help:") < cells["loop"].printed.index("step 0")


def test_turning_it_off(cells):
    assert "[3/3]" in cells["so far"].printed
    assert cells["off"].printed.startswith("3 findings in 6 backward runs")
    assert (cells["untraced"].printed, cells["untraced"].values) == ("", ["3"])
    assert cells["off twice"].printed == "Tracing is off.\n"
    assert cells["unload"].values == ["[]"]
