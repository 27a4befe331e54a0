"""Write plain notebooks that run on Colab. The book's and the assignments' are made here."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable
from importlib.resources import files
from typing import Any

from autograd_lab._support.extras import EXTRAS

Cell = dict[str, Any]

INSTALL_ID = "install"


def markdown_cell(source: str, id: str = "") -> Cell:
    lines = source.strip("\n").splitlines(keepends=True)
    return {"cell_type": "markdown", "id": id, "metadata": {}, "source": lines}


def code_cell(source: str, id: str = "") -> Cell:
    return {
        **markdown_cell(source, id),
        "cell_type": "code",
        "execution_count": None,
        "outputs": [],
    }


def install_cell(wheel: str = "", imports: Collection[str] = ("torchviz",)) -> Cell:
    """Make the first code cell, folded on Colab and in Jupyter.

    It installs the package from `wheel`, an address, or from a wheel or a clone that is at hand.
    It adds those of the optional libraries that are in `imports`: by default, enough to draw.
    """
    needs = {module: each for module, each in EXTRAS["book"].items() if module in imports}
    settings = {
        'WHEEL = ""': f"WHEEL = {json.dumps(wheel)}",
        "NEEDS: dict[str, str] = {}": f"NEEDS = {json.dumps(needs)}",
        "NEEDS_GRAPHVIZ = False": f"NEEDS_GRAPHVIZ = {'torchviz' in imports}",
    }
    source = (files(__package__) / "first_cell.py").read_text(encoding="utf-8")
    for blank, filled in settings.items():
        source = source.replace(blank, filled)
    folded = {"cellView": "form", "jupyter": {"source_hidden": True}}
    return {**code_cell(source, INSTALL_ID), "metadata": folded}


def dumps(cells: Iterable[Cell], **metadata: Any) -> str:
    """Give the text of a notebook. A cell with no id gets one that only its source can change."""
    seen: Counter[str] = Counter()
    named = []
    for cell in cells:
        digest = hashlib.sha256("".join(cell["source"]).encode()).hexdigest()[:10]
        seen[digest] += 1
        named.append({**cell, "id": cell["id"] or f"{digest}-{seen[digest]}"})
    metadata = {
        "accelerator": "GPU",
        "colab": {"gpuType": "T4", "toc_visible": True},
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
        **metadata,
    }
    notebook = {"cells": named, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
