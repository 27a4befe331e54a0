import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import torchviz
from bs4 import BeautifulSoup
from programs import INPLACE, chart, chart_loss, recurrence, through_data, traced

from autograd_lab import draw, trace

DOT = shutil.which("dot")


def texts(drawing):
    root = ElementTree.fromstring(drawing.svg)
    return [" ".join(each.text.split()) for each in root.findall(".//{*}text")]


def boxes(drawing):
    return drawing.svg.count('class="node')


def test_it_draws_the_graph_that_torchviz_cannot(device):
    loss = chart_loss(device)
    with pytest.raises(RuntimeError, match=INPLACE):
        torchviz.make_dot(loss, show_saved=True)
    drawn = texts(draw(loss))
    assert drawn.count("STALE: mat1 (10 × 1)") == 2
    assert {"version 2, now 4", "version 3, now 4", "AddmmBackward0", "CopySlices"} <= set(drawn)


def test_it_has_torchvizs_edges_and_one_more_for_each_save():
    x = torch.ones(2, requires_grad=True)
    loss = (x.exp() + x).sum()
    assert draw(loss).source.count("->") == torchviz.make_dot(loss).source.count("->") + 1


def test_a_trace_adds_the_lines_and_the_names():
    drawn = texts(draw(traced(chart, raises=True)))
    assert {"layer(chart[:, 0:1])", "chart[:, 3:4]", "layer.weight"} <= set(drawn)
    assert sum(text.startswith("written at programs.py:") for text in drawn) == 3


def test_a_silent_finding_is_drawn_though_backward_has_freed_it():
    assert "OVERWRITTEN: result (3 × 4)" in texts(draw(traced(through_data, raises=False)))


def test_the_svg_is_the_same_in_another_process():
    code = (
        "import programs, sys, autograd_lab as lab;"
        "sys.stdout.buffer.write(lab.draw(programs.chart_loss()).svg.encode())"
    )
    tests = Path(__file__).parent.parent
    other = subprocess.run([sys.executable, "-c", code], cwd=tests, capture_output=True, check=True)
    assert other.stdout.decode() == draw(chart_loss()).svg
    assert other.stderr == b""


def test_five_thousand_operations_fold_round_the_stale_one():
    weight = torch.eye(2, requires_grad=True)
    y = torch.ones(2)
    for step in range(2500):
        y = (weight @ y).tanh()
        if step == 1200:
            y += 1
    drawing = draw(y.sum())
    drawn = texts(drawing)
    assert "STALE: result (2)" in drawn
    folded = [int(text.split()[0].replace(",", "")) for text in drawn if "folded" in text]
    assert sum(folded) + drawing.source.count("agl-op") == 5003
    assert boxes(drawing) < 30


def test_stale_saves_inside_a_fold_are_counted():
    drawing = draw(traced(recurrence, 200, raises=True))
    drawn = texts(drawing)
    hidden = sum(int(text.split()[0]) for text in drawn if text.endswith(" STALE"))
    assert hidden + sum(text.startswith("STALE") for text in drawn) == 200
    assert boxes(drawing) < 30


def test_a_wide_graph_is_folded_too():
    parts = [torch.ones(1, requires_grad=True).exp() for _ in range(1000)]
    assert boxes(draw(torch.cat(parts).sum())) < 30
    assert boxes(draw(parts)) < 40


@pytest.mark.parametrize("name", ['<b>&amp;"x"</b>', r"a\N\l\G", "]]>{}|", "重み", "1234567"])
def test_names_stay_text(name):
    x = torch.ones(2, requires_grad=True)
    drawing = draw(x.exp(), {name: x}, alt='"><script>')
    assert name in texts(drawing)
    assert "<script>" not in drawing._repr_html_()


def test_saving(tmp_path):
    drawing = draw(chart_loss())
    drawing.save(tmp_path / "graph.svg")
    assert (tmp_path / "graph.svg").read_text(encoding="utf-8") == drawing.svg
    with pytest.raises(ValueError, match=r"\.svg"):
        drawing.save(tmp_path / "graph.png")


def test_a_trace_with_no_backward_names_the_cause():
    with pytest.raises(ValueError, match="no backward"):
        draw(trace())


@pytest.fixture
def slim_image(tmp_path, monkeypatch):
    """pygraphviz is installed and cannot load, and the only programs are those in `tmp_path`."""
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libgobject-2.0.so.0: no <file>')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.skipif(not DOT, reason="no dot program")
def test_dot_draws_when_pygraphviz_cannot_load(slim_image, tmp_path):
    (tmp_path / "dot").symlink_to(DOT)
    assert "STALE: mat1 (10 × 1)" in texts(draw(chart_loss()))


def test_with_no_working_graphviz_the_graph_is_a_table(slim_image, tmp_path):
    drawing = draw(traced(chart, raises=True))
    html = BeautifulSoup(drawing._repr_html_(), "html.parser")
    stale = [row.text for row in html.select("tr.agl-bad")]
    assert len(stale) == 2
    assert all("AddmmBackward0" in row and "written at programs.py" in row for row in stale)
    advice = html.select_one(".agl-caption").text
    assert re.fullmatch(r".*libgobject-2.0.so.0: no <file>.* install .*graphviz", advice)
    assert advice in repr(drawing)
    assert drawing._repr_svg_() is None

    drawing.save(tmp_path / "graph.dot")
    with pytest.raises(ImportError, match="libgobject"):
        drawing.save(tmp_path / "graph.svg")
    assert not (tmp_path / "graph.svg").exists()


def test_the_table_follows_the_edges_and_folds_a_large_graph(slim_image):
    x = torch.ones(2, requires_grad=True)
    rows = [re.split(r"\s\s+", row) for row in repr(draw(x.exp() + x, {"x": x})).splitlines()]
    assert rows[2:5] == [
        ["1", "x (2)"],
        ["2", "ExpBackward0", "1", "result (2); version 0"],
        ["3", "AddBackward0 → output (2)", "2, 1"],
    ]
    table = repr(draw(traced(recurrence, 200, raises=True)))
    assert "nodes, folded" in table
    assert len(table.splitlines()) < 30


@pytest.mark.parametrize("absent", ["torchviz", "pygraphviz"])
def test_a_missing_library_gives_the_table_and_its_name(absent, monkeypatch):
    monkeypatch.setitem(sys.modules, absent, None)
    monkeypatch.setenv("PATH", "")
    table, advice = repr(draw(chart_loss())).rsplit("\n", 1)
    assert table.count("STALE: mat1") == 2
    assert absent in advice.split(" install ")[-1].split()


def test_importing_the_package_loads_no_optional_library():
    code = (
        "import sys, autograd_lab, autograd_lab.fixed;"
        "print({'torchviz', 'graphviz', 'ipywidgets', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_traced_save_has_the_name_that_its_line_gives_it():
    weight, u, v = torch.ones(3, 4, requires_grad=True), torch.ones(3), torch.ones(4)
    with trace() as t:
        u.dot(weight.mv(v)).backward()
    assert {"u (3)", "v (4)"} <= set(texts(draw(t)))
