"""A decision diagram that is an ordinary list underneath, so it reflows and can be read aloud."""

import re
import textwrap
from collections.abc import Sequence
from html import escape

from autograd_lab._render.markup import asset, style
from autograd_lab._support.display import show


def show_decision(
    branches: Sequence[tuple[str, str, str]], *, otherwise: tuple[str, str], alt: str
) -> None:
    """Show a chain of questions, in which "yes" leads to an action and "no" to the next question.

    A branch is a question, an action and a line of detail. `otherwise` is the action and detail
    after the last "no". Text between backticks is set as code.
    """
    sheet = asset("decision.css", __package__)
    items = "".join(
        f'<li><div class="agl-question">{_inline(question)}</div>'
        f'<div class="agl-yes">yes</div>{_action(action, detail)}<div class="agl-no">no</div></li>'
        for question, action, detail in branches
    )
    html = (
        f'{style()}<style>{sheet}</style><div class="agl agl-decision" role="group" '
        f'aria-label="{escape(alt)}"><ol role="list">{items}</ol>{_action(*otherwise)}</div>'
    )
    lines = [
        line
        for n, (question, action, detail) in enumerate(branches, 1)
        for line in (f"{n}. {question}", f"   Yes: {action} {detail}")
    ]
    lines.append(f"Otherwise: {' '.join(otherwise)}")
    text = "\n".join(textwrap.fill(line, 80, subsequent_indent="   ") for line in lines)
    show({"text/plain": text, "text/html": html})


def _action(action: str, detail: str) -> str:
    return f'<div class="agl-action"><b>{_inline(action)}</b> {_inline(detail)}</div>'


def _inline(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
