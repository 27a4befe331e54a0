"""Gather what the decoder knows: the leads, the operations table and the Error index."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from bs4 import BeautifulSoup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from autograd_lab._support.address import TITLES
from autograd_lab.book import INPLACE
from autograd_lab.book._operations.experiment import Row
from book_site.decoder.leads import Lead, Listing

# What a node's name has round the operation's, by version and by device. decode.js uses it too.
AFFIXES = r"^(.*::)?(Native|Cudnn|Miopen|Mkldnn)?|Backward\w*$|>+$"

_ASSIGNMENTS = {"CopySlices", "IndexPut", "IndexPutImpl", "MaskedFill", "Copy", "Fill", "Zero"}
# Torch gives a view one of these names after a write, or gave it in older versions.
_VIEWS = {"AsStrided", "T", "ReshapeAlias"}
_OPERATORS = {"add": "+=", "sub": "-=", "mul": "*=", "div": "/=", "pow": "**="}


def _method(node: str) -> str:
    """Give the way to run an operation in place, if it has one."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", node).lower()
    if hasattr(torch.Tensor, f"{name}_") or hasattr(torch.nn.functional, f"{name}_"):
        return _OPERATORS.get(name, f"{name}_")
    return ""


def _traits(node: str, row: Row) -> list[str]:
    layers = [layer for name, layer in vars(torch.nn).items() if name.lower() == node.lower()]
    traits = {
        "view": row.result == "view",
        "saves-output": "output" in row.saves,
        "can-write": bool(_method(node)),
        "activation": any("inplace" in getattr(each, "__constants__", ()) for each in layers),
    }
    return [name for name, holds in traits.items() if holds] or ["only-makes"]


def operations(rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
    """Say what each name after "output 0 of" can mean."""
    by_node = defaultdict(list)
    for row in rows:
        if row.node:
            by_node[re.sub(AFFIXES, "", row.node)].append(row)
    found: dict[str, dict[str, Any]] = {}
    for node, ending_in_it in by_node.items():
        # `x.quantile()` ends in a squeeze too. Else the catalogue lists the plainest first.
        named = [row for row in ending_in_it if f".{node.lower()}(" in row.code]
        row = (named or ending_in_it)[0]
        found[node] = {"traits": _traits(node, row), "method": _method(node), "code": row.code}
    found.update({node: {"traits": ["view"]} for node in _VIEWS})
    found.update({node: {"traits": ["assignment"]} for node in _ASSIGNMENTS})
    return found


def entries(error_index: str) -> list[dict[str, Any]]:
    """List the sibling errors, from the built page of the Error index."""
    found = []
    for heading in BeautifulSoup(error_index, "html.parser").select("article section > h3"):
        section = heading.parent
        messages = [box.text.partition(": ")[2] for box in section.select(".agl-error")]
        if messages and INPLACE not in messages[0]:
            title = heading.text.removesuffix("#")
            found.append({"anchor": section["id"], "title": title, "wordings": [*messages, title]})
    return found


def _listing(listing: Listing) -> str:
    return highlight(listing.script.source, PythonLexer(), HtmlFormatter(hl_lines=listing.marked))


def leads(listed: Iterable[Lead]) -> tuple[list[dict[str, Any]], str]:
    """Give each lead as the page shows it, and the styles that their timelines share."""
    found, styles = [], {}
    for lead in listed:
        message, html = lead.reproduce()
        timeline = BeautifulSoup(html, "html.parser")
        styles.update({tag.extract().string: None for tag in timeline("style")})
        found.append(
            {
                **{key: getattr(lead, key) for key in ("name", "title", "advice", "clues")},
                "chapter": {"page": lead.chapter, "title": TITLES[lead.chapter]},
                "message": message.partition(" Hint:")[0],
                "failing": _listing(lead.failing),
                "fixed": _listing(lead.fixed),
                "timeline": str(timeline),
            }
        )
    return found, "".join(styles)
