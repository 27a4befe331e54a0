"""`make test-gradescope`."""

import csv
import json
import subprocess
import sys
import time
import zipfile
from contextlib import suppress

import pytest
from course.classroom import FAULTS, Paper

pytestmark = pytest.mark.libraries


def python(*argv, cwd=None):
    done = subprocess.run([sys.executable, *argv], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("gradescope")
    wanted = "chart-1", "chart-2", "chart-3", "chart-4"
    python("-m", "autograd_lab", "assign", *wanted, "--seed=7", "--gradescope", "--out", path)
    return path


def test_otter_run_gives_the_marks_that_grade_gives(folder, tmp_path):
    paper = Paper(folder)
    for fault in ("stray trouble", "crashing answer", "defined twice"):
        FAULTS[fault](paper)
    (tmp_path / "ann.ipynb").write_bytes(paper.data)
    python("-m", "autograd_lab", "grade", folder, "ann.ipynb", "--out=marks", cwd=tmp_path)
    python("-m", "otter", "run", "-a", folder / "autograder.zip", "ann.ipynb", cwd=tmp_path)

    [row] = csv.DictReader((tmp_path / "marks/gradebook.csv").read_text("utf-8-sig").splitlines())
    tests = json.loads((tmp_path / "results.json").read_text())["tests"]
    assert [each["score"] for each in tests] == [float(row[each["name"]]) for each in tests]
    assert [each["score"] for each in tests] == paper.earned
    assert 0 < sum(paper.earned) < sum(each["max_score"] for each in tests) == int(row["possible"])
    assert {each["visibility"] for each in tests} == {"after_published"}
    assert any("crashed Python" in each["output"] for each in tests)


def test_the_zip_brings_a_wheel_that_installs(folder, tmp_path):
    with zipfile.ZipFile(folder / "autograder.zip") as archive:
        archive.extractall(tmp_path)
    [wheel] = tmp_path.glob("files/*.whl")
    assert f"/autograder/source/files/{wheel.name}" in (tmp_path / "environment.yml").read_text()
    python("-m", "pip", "install", "--no-index", "--no-compile", "--target", tmp_path, wheel)
    where = python("-c", "import autograd_lab._course as c; print(c.__file__)", cwd=tmp_path)
    assert where.startswith(str(tmp_path))


def test_the_zip_installs_torch_for_the_cpu_and_all_that_we_import(folder):
    import torch
    import yaml

    with zipfile.ZipFile(folder / "autograder.zip") as archive:
        needs = yaml.safe_load(archive.read("environment.yml"))["dependencies"][-1]["pip"]
    assert f"torch=={torch.__version__.partition('+')[0]}+cpu" in needs
    assert "--extra-index-url https://download.pytorch.org/whl/cpu" in needs
    assert {"executing", "wrapt"} < set(needs)


@pytest.mark.skipif(sys.platform != "linux", reason="measures as Linux does")
def test_a_leak_is_stopped_within_gradescopes_768_mb(folder, tmp_path):
    import psutil

    paper = Paper(folder)
    leak = "import time\nkept = []\nwhile True: kept.append(b'x' * (8 << 20)); time.sleep(0.05)"
    paper.inside(leak, lose="out of memory")
    (tmp_path / "ann.ipynb").write_bytes(paper.data)
    command = [sys.executable, "-m", "otter", "run", "-a", folder / "autograder.zip", "ann.ipynb"]
    peak, run = 0, psutil.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.Error):
            parent, *children = [p.memory_full_info() for p in [run, *run.children(True)]]
            peak = max(peak, parent.rss + sum(each.uss for each in children))
        time.sleep(0.05)
    print(f"The peak was {peak >> 20} MB.")
    assert 400 < peak >> 20 < 768
    tests = json.loads((tmp_path / "results.json").read_text())["tests"]
    assert [each["score"] for each in tests] == paper.earned
    assert any("out of memory" in each["output"] for each in tests)
