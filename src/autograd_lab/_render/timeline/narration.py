"""Say in a sentence or two what happens at a step."""

from html import escape

from autograd_lab._records import BackwardEvent, SaveEvent, ViewEvent, WriteEvent
from autograd_lab._render.markup import plural
from autograd_lab._render.timeline.scenes import SaveState, Scene
from autograd_lab._render.words import saver, what_was_saved


def code(text: str) -> str:
    return f'<span class="agl-name">{escape(text)}</span>'


def headline(scene: Scene) -> tuple[str, str]:
    """Give a step's kind, which sets its colour and its mark on the slider, and its title."""
    last = scene.events[-1]
    if isinstance(last, BackwardEvent):
        if last.failed:
            return "bad", "raises"
        return ("bad", "wrong") if last.faults else ("good", "backward")
    if scene.turned:
        return "bad", "goes stale" if scene.turned[0].status == "stale" else "overwritten"
    if any(isinstance(event, WriteEvent) for event in scene.events):
        return "write", "write"
    return ("save", "save") if isinstance(last, SaveEvent) else ("view", "view")


def narrate(scene: Scene) -> str:
    last = scene.events[-1]
    parts = [f"({plural(scene.skipped, 'step')} left out.)"] if scene.skipped else []
    if isinstance(last, BackwardEvent):
        return " ".join([*parts, _backward(scene, last)])
    writes = {each.storage: each for each in scene.events if isinstance(each, WriteEvent)}
    saves = [each for each in scene.events if isinstance(each, SaveEvent)]
    parts += [_write(scene, write) for write in writes.values()]
    parts += [_save(scene, save) for save in saves[:2]]
    if isinstance(last, ViewEvent):
        parts.append(_view(scene, last))
    return " ".join(dict.fromkeys([*parts, *map(_turn, scene.turned[:1])]))


def _view(scene: Scene, view: ViewEvent) -> str:
    name, owner = code(view.place.expression), code(scene.storages[view.storage].name)
    if view.counter:
        return f"{name} reaches the memory of {owner}, but has a counter of its own."
    return f"{name} copies nothing. It shares its memory and its counter with {owner}."


def _save(scene: Scene, save: SaveEvent) -> str:
    owner = code(scene.storages[save.storage].name)
    whole = save.storage.layout is not None and save.shape == save.storage.layout.shape
    return (
        f"{code(saver(save))} saves {what_was_saved(save)}, {'' if whole else 'a view of '}{owner},"
        f" and notes <b>version {save.version}</b>."
    )


def _write(scene: Scene, write: WriteEvent) -> str:
    state = scene.storages[write.storage]
    name = code(state.name)
    if state.bumps:
        old = state.version - state.bumps
        return f"Writing to {name} moves its counter from {old} to <b>{state.version}</b>."
    return f"This writes to {name}, but its counter <b>stays at {state.version}</b>."


def _turn(state: SaveState) -> str:
    who = code(saver(state.save))
    if state.status == "overwritten":
        return f"The write reaches values that {who} saved, and PyTorch cannot tell."
    cells = "as the write reached it" if state.touched else "though its values are untouched"
    return f"What {who} saved at version {state.save.version} is now <b>stale</b>, {cells}."


def _backward(scene: Scene, backward: BackwardEvent) -> str:
    listed = {each.save: each for state in scene.storages.values() for each in state.saves}
    blamed = [listed[save] for save in backward.faults if save in listed]
    stale = [each for each in blamed if backward.faults[each.save] == "stale"]
    if stale:
        save = stale[0].save
        return (
            f"Backward finds version {stale[0].version} where {code(saver(save))} noted version "
            f"{save.version}, and <b>raises</b>."
        )
    if backward.failed:
        return "Backward <b>raises</b>, over a save that is not shown here."
    if backward.faults:
        who = code(saver(next(iter(backward.faults))))
        return (
            f"Backward raises nothing. {who} reads the new values, so the gradient is <b>wrong</b>."
        )
    freed = ", and frees them" if backward.freed else ""
    return f"Backward finds nothing amiss in the saves that it needs{freed}."
