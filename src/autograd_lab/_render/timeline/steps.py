"""Choose the storages that a timeline follows, and cut their events into steps."""

from collections.abc import Sequence

from autograd_lab._records import BackwardEvent, Event, SaveEvent, Storage, ViewEvent, WriteEvent

_MOST_STORAGES = 3


def follow(events: Sequence[Event], names: Sequence[str] | None) -> list[Storage]:
    """Pick storages by name or, with no names, those with the most to tell."""
    accesses = [each for each in events if not isinstance(each, BackwardEvent)]
    seen = list(dict.fromkeys(each.storage for each in accesses if each.region))
    if names is not None:
        return list(dict.fromkeys(each for name in names for each in _named(seen, name)))
    saved: dict[Storage, None] = {}
    rewritten, written, faulty = list[Storage](), list[Storage](), list[Storage]()
    fatal = [each.storage for each in accesses if isinstance(each, ViewEvent) and each.refused]
    for event in events:
        if isinstance(event, BackwardEvent):
            fatal += [save.storage for save in event.faults if event.failed]
            faulty += [save.storage for save in event.faults]
        elif isinstance(event, SaveEvent):
            saved[event.storage] = None
        elif isinstance(event, WriteEvent):
            (rewritten if event.storage in saved else written).append(event.storage)
    both = [each for each in written if each in saved]
    drawable = set(seen)
    for candidates in (fatal, faulty, rewritten, both, written, list(saved), seen):
        if chosen := [each for each in dict.fromkeys(candidates) if each in drawable]:
            return sorted(chosen[:_MOST_STORAGES], key=seen.index)
    raise ValueError("this trace saw no tensor being saved, written or viewed")


def _named(storages: list[Storage], name: str) -> list[Storage]:
    found = [each for each in storages if any(f".{n}".endswith(f".{name}") for n in each.names)]
    if not found:
        known = ", ".join(sorted({n for each in storages for n in each.names})) or "none"
        raise ValueError(f"this trace saw no storage called {name!r}; its names are: {known}")
    return found[:_MOST_STORAGES]


def cut(events: Sequence[Event], storages: Sequence[Storage]) -> list[list[Event]]:
    """Make a step of each call. A view joins the save or write on its line that follows it."""
    steps: list[list[Event]] = []
    for event in events[: _end(events, storages)]:
        if isinstance(event, BackwardEvent):
            if steps:
                steps.append([event])
        elif event.storage in storages:
            if steps and _continues(steps[-1], event):
                steps[-1].append(event)
            else:
                steps.append([event])
    return steps


def _end(events: Sequence[Event], storages: Sequence[Storage]) -> int:
    """Stop at the backward that shows the last of the storages to be at fault."""
    end, blamed = len(events), set[Storage]()
    for n, event in enumerate(events):
        if isinstance(event, BackwardEvent):
            new = {save.storage for save in event.faults if save.storage in storages} - blamed
            if new:
                end, blamed = n + 1, blamed | new
    return end


def _continues(step: list[Event], event: ViewEvent | SaveEvent | WriteEvent) -> bool:
    last = step[-1]
    if isinstance(last, BackwardEvent):
        return False
    if isinstance(last, ViewEvent) and not any(
        isinstance(each, SaveEvent | WriteEvent) for each in step
    ):
        return str(last.place) == str(event.place)
    # An optimizer's step is many calls, but one line.
    one_line = last.place.optimizer and last.place == event.place
    return last.call == event.call or one_line
