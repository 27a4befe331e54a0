"""Record a release: its public surface, and the files that its users store.

    git archive RELEASE src | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/src:tests python -m released.record tests/released/VERSION

The tests hold today's code to every such folder. Never edit one, or record it again.
"""

import ast
import inspect
import json
import os
import pkgutil
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import torch
from released import models, surface

import autograd_lab

EXERCISES = ("chart-1", "chart-2", "chart-3", "fds-4", "views-3")


def _modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from _modules(import_module(f"{package.__name__}.{found.name}"))


def _exported(module):
    names = set(getattr(module, "__all__", ()))
    for statement in ast.parse(inspect.getsource(module)).body:
        targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
        names |= {getattr(each, "id", None) or getattr(each, "name", "_") for each in targets}
    return sorted(name for name in names if not name.startswith("_"))


def _write(path, document):
    path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def record_surface(folder):
    names = {m.__name__: surface.describe(m, _exported(m)) for m in _modules(autograd_lab)}
    for name, make in surface.OBJECTS.items():
        made = make()
        names[name] = surface.describe(made, surface.public(made))
    flags = {name: surface.flags(name) for name in surface.COMMANDS}
    _write(folder / "surface.json", {"names": names, "flags": flags})


def record_state_dicts(folder):
    torch.manual_seed(0)
    for name, (build, _) in models.MODELS.items():
        model, x = build(), torch.randn(12, 3)
        models.train(model, x.flip(1))
        state = type(model.state_dict())((k, v.clone()) for k, v in model.state_dict().items())
        state._metadata = model.state_dict()._metadata
        stored = {"state": state, "x": x, "results": models.results(name, model, x)}
        torch.save(stored, folder / f"{name}.pt")


def record_report(folder):
    report = json.loads(surface.faulty_trace().to_json(), object_hook=_without_folders)
    _write(folder / "report.json", report)


def _without_folders(entry):
    return {**entry, "file": os.path.basename(entry["file"])} if "file" in entry else entry


def record_homework(folder, scratch):
    """Hand in the solved notebook and the untouched one, and mark them."""
    surface.command("assign", *EXERCISES, "--seed=2027", "--out", scratch / "lab")
    handed_in = folder / "submissions"
    handed_in.mkdir()
    shutil.copy(scratch / "lab/assignment.json", folder)
    shutil.copy(scratch / "lab/solutions.ipynb", handed_in)
    shutil.copy(scratch / "lab/student.ipynb", handed_in)
    surface.command("grade", folder, handed_in, "--out", scratch / "marks", "--timeout=100")
    shutil.copy(scratch / "marks/gradebook.csv", folder)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir()
    record_surface(out)
    record_state_dicts(out)
    record_report(out)
    with tempfile.TemporaryDirectory() as temporary:
        record_homework(out, Path(temporary))
