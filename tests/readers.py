"""A stranger's Python: it has our libraries, but not our package, and no network."""

import json
import os
import subprocess
import sysconfig
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path


class Reader:
    def __init__(self, home, without=()):
        self.home = home
        venv.create(home / "venv", symlinks=True)
        self.python = home / "venv" / "bin" / "python"
        (self.packages,) = (home / "venv").glob("lib/*/site-packages")
        borrowed = home / "borrowed"
        borrowed.mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not any(name in entry.name for name in ("autograd_lab", *without)):
                (borrowed / entry.name).symlink_to(entry)
        (self.packages / "borrowed.pth").write_text(str(borrowed))
        self._index = home / "index"
        self._index.mkdir()
        self.environment = {
            **{key: value for key, value in os.environ.items() if key != "PYTHONPATH"},
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self._index.as_uri(),
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards: it is now off
        }

    def offer(self, name):
        """Let the reader's pip find a library of ours, packed again as a wheel."""
        library = distribution(name)
        tag = library.read_text("WHEEL").split("Tag: ")[-1].split()[0]
        with zipfile.ZipFile(self._index / f"{name}-{library.version}-{tag}.whl", "w") as wheel:
            for file in library.files:
                if file.suffix != ".pyc" and ".." not in file.parts:
                    wheel.write(file.locate(), file)

    def run(self, *args, cwd=None):
        command, folder = [self.python, *map(str, args)], cwd or self.home
        return subprocess.run(
            command, cwd=folder, env=self.environment, capture_output=True, text=True
        )

    def run_cells(self, notebook, count, then="", cwd=None):
        """Run a notebook's first code cells in one process, as a kernel would with no restart."""
        cells = [each for each in json.loads(notebook)["cells"] if each["cell_type"] == "code"]
        script = self.home / "cells.py"
        script.write_text("\n".join([*("".join(cell["source"]) for cell in cells[:count]), then]))
        return self.run(script, cwd=cwd)

    def added(self):
        return sorted(path.name.split("-")[0] for path in self.packages.glob("*.dist-info"))
