"""Run the cuda tests and every notebook with the Python at hand. Nothing is installed.

A GPU machine may have little besides torch, so this needs no Jupyter and says what it skipped.
"""

import ast
import json
import linecache
import os
import subprocess
import sys
import traceback
import types
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

from book_tools import ROOT

_SKIPPED = 3
_WORDS = {0: "passed", _SKIPPED: "SKIPPED, in whole or in part"}


def run_notebook(path: Path) -> int:
    """Run each cell but the one that installs, and give an exit status."""
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code" and cell["id"] != "install"]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    status = 0
    for number, cell in enumerate(code, 1):
        name, source = f"{path.stem}-cell-{number}", "".join(cell["source"])
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        try:
            with open(os.devnull, "w", encoding="utf-8") as quiet, redirect_stdout(quiet):
                _run_cell(source, name, vars(main))
        except Exception as error:
            # After a skipped cell, a later one may lack the names that it would have made.
            if not isinstance(error, (ImportError, NameError) if status else ImportError):
                traceback.print_exc()
                return 1
            print(f"  skipped cell {number}: {str(error).split('. ')[0]}")
            status = _SKIPPED
    return status


def _run_cell(source: str, name: str, namespace: dict[str, object]) -> None:
    """Render the last value too, as a notebook would: a graph is laid out only when shown."""
    tree = ast.parse(source, name)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec"), namespace)
    if last:
        value = eval(compile(ast.Expression(last.value), name, "eval"), namespace)
        getattr(value, "_repr_html_", value.__repr__)()


def main() -> int:
    if not find_spec("torch"):
        sys.exit(f"{sys.executable} has no torch; choose another with make gpu-check PYTHON=...")
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU, so nothing was checked")
    card = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUDA {torch.version.cuda}"
    print(card, flush=True)
    path = [str(ROOT / "src"), str(ROOT / "tools"), os.environ.get("PYTHONPATH", "")]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}

    def run(*args: object) -> int:
        return subprocess.run([sys.executable, "-m", *map(str, args)], cwd=ROOT, env=env).returncode

    # Without the tracer's own dependencies, all would be skipped and nothing would fail.
    if subprocess.run([sys.executable, "-c", "from autograd_lab import trace"], env=env).returncode:
        sys.exit(f"the tracer cannot be imported, so nothing was checked: pip install {ROOT}")
    results = {"cuda tests (no pytest)": _SKIPPED}
    if find_spec("pytest"):
        options = ["--ignore=tests/site", "--ignore=tests/tools", "--skip-missing-libraries"]
        results = {"cuda tests": min(1, run("pytest", "-q", "-m", "cuda", *options))}
    for notebook in sorted((ROOT / "notebooks").glob("*.ipynb")):
        print(notebook.name, flush=True)
        results[notebook.name] = run("book_tools.gpu_check", notebook)
    print(f"\n{card}")
    for name, status in results.items():
        print(f"  {name}: {_WORDS.get(status, 'FAILED')}")
    return int(any(status not in (0, _SKIPPED) for status in results.values()))


if __name__ == "__main__":
    sys.exit(run_notebook(Path(sys.argv[1])) if sys.argv[1:] else main())
