"""The command, the magics and the plugin are tested from outside, in processes of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


class Folder:
    """A scratch folder to write programs in and to run them from."""

    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def write(self, name, source):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")

    def line(self, name, mark):
        """Give the number of the one line that ends in `# mark`."""
        lines = (self.path / name).read_text(encoding="utf-8").splitlines()
        (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
        return number

    def call(self, *argv, stdin="", env=()):
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "NO_COLOR": "1", **dict(env)}
        return subprocess.run(
            argv,
            cwd=self.path,
            env={name: value for name, value in environment.items() if value is not None},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
            check=False,
        )

    def python(self, *argv, **options):
        return self.call(sys.executable, *argv, **options)

    def run(self, *argv, **options):
        return self.python("-m", "autograd_lab", "run", *argv, **options)

    def command(self, *argv, **options):
        return self.call(Path(sys.executable).with_name("autograd-lab"), *argv, **options)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture(scope="module")
def module_folder(tmp_path_factory):
    """For a run that several tests read, as each run pays for importing torch."""
    return Folder(tmp_path_factory.mktemp("run"))
