"""Check the project on Colab's versions, on the newest torch, and on the oldest."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from autograd_lab._notebook import INSTALL_ID, dumps, install_cell
from autograd_lab._support.extras import EXTRAS
from book_tools import ROOT
from book_tools.execute import ONE_THREAD
from book_tools.wheel import build_wheel

_HOME = ROOT / ".compat"
_CONDA = {
    "colab": ["python=3.13", "pip", "graphviz"],
    "newest": ["python=3.13", "pip"],
    "oldest": ["python=3.10", "pip", "pytorch=2.3.0=cpu*", "numpy<2"],
}
# These test the book's build, which needs the pinned tool chain.
_NOT_PORTABLE = [f"--ignore=tests/{each}" for each in ("site", "tools", "book/test_compiled.py")]
# The book and its exercises need a newer torch than the tools do.
_ON_OLDEST = ["tests/tracer", "tests/render", "tests/verdict", "tests/entry", "tests/fixed"]
_ON_OLDEST += ["tests/test_saved_tensors.py", "tests/test_mini.py"]
_PYTEST = ("pytest", "-q", "-p", "no:cacheprovider")


def _base(name: str) -> Path:
    """Make the environment that stands for a reader's machine, or reuse it."""
    base, requirements = _HOME / name, Path(__file__).with_name(f"{name}.txt")
    if not (base / "bin" / "python").exists():
        if not shutil.which("micromamba"):
            sys.exit("make compat needs micromamba on PATH, to get other versions of Python")
        create = ["micromamba", "create", "--yes", "--quiet", "-c", "conda-forge", "-p", base]
        subprocess.run([*create, *_CONDA[name]], check=True)
    pip = [base / "bin" / "python", "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
    subprocess.run([*pip, "--upgrade", "-r", requirements], check=True)
    return base


class _Layer:
    """A fresh environment over a base, for the set-up cell to install into."""

    def __init__(self, base: Path, folder: Path) -> None:
        create = [base / "bin" / "python", "-m", "venv", "--clear", "--system-site-packages"]
        subprocess.run([*create, "--without-pip", folder], check=True)
        self._python = folder / "bin" / "python"
        self._environment = {
            **os.environ,
            **ONE_THREAD,
            "PATH": os.pathsep.join([str(folder / "bin"), str(base / "bin"), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT / "tools"),
            # Else torch loads the system's C++ library, which is too old for conda's sqlite3.
            "LD_LIBRARY_PATH": str(base / "lib"),
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # else each kernel warns of debuggers
        }

    def run(self, *args: object) -> bool:
        command = [self._python, "-m", *map(str, args)]
        return subprocess.run(command, cwd=ROOT, env=self._environment).returncode == 0

    def packages(self) -> dict[str, str]:
        listing = ["-m", "pip", "list", "--format=json", "--disable-pip-version-check"]
        listed = subprocess.check_output([self._python, *listing])
        return {each["name"]: each["version"] for each in json.loads(listed)}

    def run_notebooks(self, paths: list[Path]) -> bool:
        """Fail if a notebook does, or if a package that was there has changed."""
        before = self.packages()
        passed = self.run("book_tools.execute", *paths)
        after = self.packages()
        print(f"  set-up added: {', '.join(sorted(after.keys() - before.keys()))}", flush=True)
        if changed := sorted(each for each in before if after.get(each) != before[each]):
            print(f"  set-up CHANGED: {', '.join(changed)}", flush=True)
        return passed and not changed


def _by_set_up(paths: Iterable[Path]) -> list[list[Path]]:
    """Group the notebooks, so that none runs on a library that only another one installs."""
    groups = defaultdict(list)
    for path in paths:
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        (source,) = (cell["source"] for cell in cells if cell["id"] == INSTALL_ID)
        groups[tuple(source)].append(path)
    return list(groups.values())


def check(name: str, parts: list[str], chapters: list[str]) -> bool:
    base, work = _base(name), _HOME / f"{name}-run"
    shutil.rmtree(work, ignore_errors=True)
    folder = shutil.copytree(ROOT / "notebooks", work / "notebooks")
    build_wheel(folder)
    versions = _Layer(base, work / "venv").packages()
    print(f"== {name}: torch {versions['torch']}, IPython {versions['ipython']}", flush=True)
    passed = True
    if "notebooks" in parts:
        for group in _by_set_up(folder / f"{each}.ipynb" for each in chapters):
            layer = _Layer(base, work / "venv")
            passed &= layer.run_notebooks(group)
        passed &= layer.run("book_tools.reports")
    if "tests" in parts:
        layer = _Layer(base, work / "venv")
        everything = folder / "set-up.ipynb"
        cell = install_cell(imports=[*EXTRAS["book"], *EXTRAS["draw"]])
        everything.write_text(dumps([cell]), encoding="utf-8")
        passed &= layer.run_notebooks([everything])
        # The tests of the live widget need ipywidgets, which the set-up cell never installs.
        passed &= "ipywidgets" in versions or layer.run("pip", "install", "--quiet", "ipywidgets")
        pytest = (*_PYTEST, "-rfE", *_NOT_PORTABLE)
        passed &= layer.run(*pytest)
        # How deep a graph can be freed depends on the versions of both Python and torch.
        passed &= layer.run(*pytest, "-m", "slow", "-k", "can_be_freed", "tests/tracer")
    return passed


def check_oldest() -> bool:
    """Install the package as a user would, and run its tests."""
    layer = _Layer(_base("oldest"), _HOME / "oldest-run" / "venv")
    before = layer.packages()["torch"]
    print(f"== oldest: torch {before}", flush=True)
    if not layer.run("pip", "install", "--quiet", "--root-user-action=ignore", "--editable", ROOT):
        return False
    return layer.packages()["torch"] == before and layer.run(*_PYTEST, *_ON_OLDEST)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=_CONDA)
    parser.add_argument("--only", choices=["notebooks", "tests"])
    chapters = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))
    parser.add_argument("--chapters", nargs="+", choices=chapters, default=chapters, metavar="NAME")
    args = parser.parse_args()
    parts = [args.only] if args.only else ["notebooks", "tests"]
    if args.name == "oldest":
        passed = "tests" not in parts or check_oldest()
    else:
        passed = check(args.name, parts, args.chapters)
    print(f"== {args.name}: {'passed' if passed else 'FAILED'}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
