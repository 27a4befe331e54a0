"""Check that a notebook shows the tracer's report, once, on the IPython that is installed."""

import re
import sys
from pathlib import Path

from nbformat import v4

from book_tools.execute import execute, shown

# The save and the write are each on line 2 of a cell.
_SAVE, _WRITE = "return x.exp()", "return y.add_(1)"
_STEP = "overwrite(forward(torch.ones(3, requires_grad=True))).sum().backward()"
_CELLS = {
    "imports": "import torch\nfrom autograd_lab import trace\n%load_ext autograd_lab",
    "save": f"def forward(x):\n    {_SAVE}",
    "write": f"def overwrite(y):\n    {_WRITE}",
    "an error under `with trace():`": f"with trace() as t:\n    {_STEP}",
    "`t.report()`": "t.report()",
    "an error under `%%trace`": f"%%trace\n{_STEP}",
    "headline": "print(t.report().splitlines()[0])",
}


def problems() -> list[str]:
    notebook = v4.new_notebook(cells=[v4.new_code_cell(source) for source in _CELLS.values()])
    execute(notebook, Path.cwd(), allow_errors=True)
    seen = dict(zip(_CELLS, map(shown, notebook.cells), strict=True))
    headline = seen.pop("headline").strip()
    found = []
    for name, text in list(seen.items())[3:]:
        if (count := text.count(headline)) != 1:
            found.append(f"{name} shows the report {count} times")
            continue
        report = text[text.index(headline) :]
        places = [re.search(rf"(\S.*:2) +{re.escape(code)}", report) for code in (_SAVE, _WRITE)]
        if not all(places):
            found.append(f"{name} does not show both lines:\n{report}")
        elif places[0][1] == places[1][1]:
            found.append(f"{name} calls lines of two different cells {places[0][1]}")
    return found


if __name__ == "__main__":
    wrong = problems()
    print(f"reports: {'FAILED' if wrong else 'shown'}", *wrong, sep="\n  ")
    sys.exit(bool(wrong))
