"""Turn DOT into SVG, the same on every run and whatever fonts the machine has."""

import math
import re
import shutil
import subprocess
import sys
import unicodedata
from collections.abc import Sequence
from html import escape
from importlib.util import find_spec

from autograd_lab._support.display import shell
from autograd_lab._support.extras import missing

# In points, for a monospace font of size 10.
_CHARACTER_WIDTH = 6.05
_LINE_HEIGHT = 13
_SYSTEM_INSTALL = {"darwin": "brew install graphviz", "win32": "winget install graphviz"}
_PYGRAPHVIZ = """
import sys
sys.path = [each for each in sys.path if each]  # not the user's working folder
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""


def label(lines: Sequence[str], bold_first: bool = False) -> str:
    """Make a label of plain text. Its size is fixed, as the reader's fonts are not ours."""
    columns = max(sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in s) for s in lines)
    size = f'width="{math.ceil(max(columns, 1) * _CHARACTER_WIDTH)}" height="{_LINE_HEIGHT}"'
    texts = [_literal(line) for line in lines]
    if bold_first:
        texts[0] = f"<b>{texts[0]}</b>"
    rows = "".join(f'<tr><td fixedsize="true" align="left" {size}>{t}</td></tr>' for t in texts)
    return f'<<table border="0" cellpadding="0" cellspacing="0">{rows}</table>>'


def _literal(text: str) -> str:
    text = "".join(each if each.isprintable() else " " for each in text) or " "
    return escape(text, quote=False).replace("\\", "\\\\").replace("]", "&#93;")


def to_svg(source: str) -> str:
    """Use the Graphviz inside pygraphviz's wheel or, failing that, the `dot` program.

    Either runs in a process of its own, as Graphviz's font library writes warnings straight to
    the standard error. Raise ImportError, with what to install, if neither works.
    """
    commands = {}
    if find_spec("pygraphviz"):
        commands["pygraphviz"] = [sys.executable, "-c", _PYGRAPHVIZ]
    if dot := shutil.which("dot"):
        commands["dot"] = [dot, "-Tsvg"]
    if not commands:
        raise missing("neither pygraphviz nor Graphviz's dot program is installed", "draw")
    failures = []
    for name, command in commands.items():
        try:
            return _tidy(_run(command, source))
        except OSError as error:
            failures.append(f"{name} failed ({error})")
    # pygraphviz's wheel needs system libraries that a slim image lacks, and pip cannot bring them.
    install = _SYSTEM_INSTALL.get(sys.platform, "apt-get update && apt-get install -y graphviz")
    raise ImportError(
        f"{', and '.join(failures)}. Install Graphviz's dot program, as with: "
        f"{'!' if shell() else ''}{install}"
    )


def _run(command: list[str], source: str) -> str:
    done = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    if done.returncode or b"<svg" not in done.stdout:
        said = done.stderr.decode(errors="replace").strip().splitlines()
        raise OSError(said[-1] if said else f"exit status {done.returncode}")
    return done.stdout.decode()


def _tidy(svg: str) -> str:
    # Comments, tooltips and ids are of no use here, and would repeat on a page of graphs.
    clutter = r'<!--.*?-->\n?|<title>.*?</title>\n?|(?<=<g) id="[^"]*"'
    return re.sub(clutter, "", svg[svg.index("<svg") :], flags=re.S)
