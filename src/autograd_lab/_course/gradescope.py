"""Write an autograder for Gradescope. Otter is its shell, and our grader gives the marks."""

import base64
import hashlib
import json
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import requires, version
from importlib.util import find_spec
from pathlib import Path

from autograd_lab._course import CourseError
from autograd_lab._course.assignment import Assignment
from autograd_lab._support.extras import missing

_PLUGIN = "autograd_lab._course.otter_plugin.Grader"
# On Linux, the plain release is the CUDA build: gigabytes to install, and more memory to run.
_CPU_WHEELS = "https://download.pytorch.org/whl/cpu"
_TEST = """\
from otter.test_files import test_case

OK_FORMAT = False
name = {name!r}


@test_case(points={points!r}, hidden=True)
def test(marks):
    passed, feedback = marks[{name!r}]
    assert passed, feedback
"""


def autograder(assignment: Assignment) -> bytes:
    """Give the zip. It holds this very package, so that it needs no address."""
    if not find_spec("otter"):
        raise CourseError(missing("--gradescope needs otter-grader", "gradescope"))
    config = {
        "plugins": [{_PLUGIN: json.loads(assignment.dumps())}],
        # Marks wait for publication: shown at once, they would give the predictions away.
        "show_hidden": True,
        "force_public_test_summary": False,
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "tests").mkdir()
        for name, points in assignment.points.items():
            (folder / "tests" / f"{name}.py").write_text(_TEST.format(name=name, points=points))
        wheel = _pack_ourselves(folder)
        needs = [*_requirements(), f"/autograder/source/files/{wheel}"]
        (folder / "requirements.txt").write_text("\n".join(needs))
        (folder / "otter_config.json").write_text(json.dumps(config))
        python = "{}.{}".format(*sys.version_info)
        command = [sys.executable, "-m", "otter", "generate", "--python-version", python, wheel]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise CourseError(f"otter generate failed:\n{done.stderr[-1500:]}")
        return (folder / "autograder.zip").read_bytes()


def _requirements() -> list[str]:
    """Pin what a mark depends on. torch is its CPU build, whichever the instructor has."""
    torch, numpy = (version(each).partition("+")[0] for each in ("torch", "numpy"))
    others = [each for each in requires("autograd-lab") or [] if "extra ==" not in each]
    return [
        f"--extra-index-url {_CPU_WHEELS}",
        f"torch=={torch}+cpu",
        f"numpy=={numpy}",
        *(each for each in others if each not in ("torch", "numpy")),
    ]


def _pack_ourselves(folder: Path) -> str:
    """Write a wheel of the installed package, whose sources and build tools may be long gone."""
    package, release = Path(__file__).parent.parent, version("autograd-lab")
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    info = f"autograd_lab-{release}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: autograd-lab\nVersion: {release}\n"
    files[f"{info}/METADATA"] = metadata.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    wheel = f"autograd_lab-{release}-py3-none-any.whl"
    with zipfile.ZipFile(folder / wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
