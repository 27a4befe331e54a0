"""Build the package's wheel, with the book's address inside if it has one."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

from book_tools import ROOT

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
WHEEL = f"autograd_lab-{_PROJECT['version']}-py3-none-any.whl"


def build_wheel(folder: Path, site: str = "") -> Path:
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
        for file in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / file, copy)
        address = copy / "src" / "autograd_lab" / "_support" / "address.py"
        source = address.read_text(encoding="utf-8")
        source = source.replace('SITE = ""', f"SITE = {site!r}")
        address.write_text(source.replace('WHEEL = ""', f"WHEEL = {site and site + WHEEL!r}"))
        command = [
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "-t",
            "wheel",
            "-d",
            folder.resolve(),
        ]
        subprocess.run(command, cwd=copy, check=True, capture_output=True)
    return folder / WHEEL
