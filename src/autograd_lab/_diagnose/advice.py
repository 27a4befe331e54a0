"""Choose a finding's cause from the table, and word its help."""

from autograd_lab._diagnose import causes
from autograd_lab._diagnose.suggestion import proving_command, suggest
from autograd_lab._records import Cause, Finding, Write
from autograd_lab._support.address import page

# These kinds of write are the cause, whatever was saved.
_UNMISTAKABLE = {
    "foreign": causes.FOREIGN,
    "handover": causes.FOREIGN,
    "statistics": causes.STATISTICS,
    "sync": causes.SYNC,
    "rerun": causes.RERUN,
}
_UNCHECKED = {"hook": causes.HOOK, "ctx": causes.CTX, "checkpoint": causes.CHECKPOINT}
_UNCOUNTED = {"rebind": causes.REBIND, "uncounted": causes.UNCOUNTED}
_COUNTED = {"operator": causes.OPERATOR, "flag": causes.FLAG, "assignment": causes.ASSIGNMENT}
_MOST_EDITS = 10  # in one report, as each takes time in proportion to its file's length


def advise(finding: Finding, number: int = 1) -> str:
    """Give the help for a report's finding, which is counted from 1.

    With an edit, it has several lines, and those of the diff are indented.
    """
    cause, link = finding._cause, page(finding._cause.chapter)
    # A full stop would become part of an address.
    see = f"See {link}" + ("" if "://" in link else ".")
    # A copy would hide a write to a history. An unseen write needs its explanation more.
    is_general = cause in (causes.HISTORY, causes.UNSEEN) or number > _MOST_EDITS
    edit = None if is_general else suggest(finding)
    if edit is None:
        return f"{cause.advice} {see}"
    state, verb, what = (
        ("Not proved", "compare", "the options")
        if edit.is_choice
        else ("Not yet proved", "prove", "it")
    )
    if command := proving_command():
        closing = f"{state}. To {verb} {what}: {command}"
    else:
        closing = f"{state}. In a script, `autograd-lab fix` {verb}s {what}."
    return "\n".join(
        [f"{edit.label}. {edit.meaning}".strip(), *(f"  {row}" for row in edit.diff), closing, see]
    )


def cause_of(finding: Finding) -> Cause:
    if finding._refusal:
        return finding._refusal.error
    if finding.saved is None:
        return causes.UNTRACED
    if not finding.writes:
        return causes.UNSEEN
    write = next((each for each in finding.writes if each.overlaps), finding.writes[0])
    save = finding._save
    if save.saved_by == "gradient":
        return causes.SHARED_GRADIENT
    if write.manner in _UNMISTAKABLE:
        return _UNMISTAKABLE[write.manner]
    if finding._carried and (write.place.optimizer or save.role == "weight"):
        return causes.CARRIED
    if write.place.optimizer:
        return causes.STEP
    if not save.checked:
        return _UNCHECKED[save.saved_by]
    if write.manner in _UNCOUNTED:
        return _UNCOUNTED[write.manner]
    return causes.ALIAS if finding.kind == "silent" else _cause_of_stale(finding, write)


def _cause_of_stale(finding: Finding, write: Write) -> Cause:
    save = finding._save
    if finding.values == "disjoint":
        return causes.COUNTER
    if save.role == "weight":
        return causes.WEIGHT
    # A statistic that its own update has put in the graph is no constant, but was meant as one.
    updated_again = save.stored_at == write.place != save.place
    if (save.constant or updated_again) and write.manner in ("assignment", "refill"):
        return causes.HISTORY if write._history else causes.BUFFER
    return _COUNTED.get(write.manner, causes.METHOD)
