"""Every rule, in the order that suits a fault. A new kind of edit is one function, listed here."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from autograd_lab._edits.edit import Edit, Rule
from autograd_lab._edits.fault import Fault
from autograd_lab._edits.rules import at_save, at_write, choices, moves, siblings
from autograd_lab._edits.source import parse

_MOST_EDITS_OF_RULE = 16
AT_WRITE: tuple[Rule, ...] = (
    at_write.drop_inplace_flag,
    at_write.out_of_place_operator,
    at_write.out_of_place_method,
    at_write.make_instead_of_refill,
    at_write.return_instead_of_out,
    at_write.masked_fill_instead_of_assignment,
    at_write.assign_instead_of_data,
    at_write.copy_where_aliased,
    at_write.clone_before_write,
    at_write.clone_argument,
    at_write.switch_layer_off_inplace,
)
MOVES: tuple[Rule, ...] = (moves.move_write_after_backward, moves.move_backward_before_write)
AT_SAVE: tuple[Rule, ...] = (
    at_save.pass_copy_to_checkpoint,
    at_save.clone_saved_operand,
    at_save.clone_saved_output,
)
# These copy a great deal, and can preserve a mistake that was better removed.
LAST_RESORTS: tuple[Rule, ...] = (at_save.call_with_copied_weights, at_save.copy_every_save)
CHOICES: tuple[Rule, ...] = (
    choices.record_hidden_write,
    choices.detach_carried_state,
    choices.clear_carried_lists,
    choices.detach_old_result,
    choices.forward_again,
    choices.limit_backward,
    choices.add_losses,
    choices.move_write_after_step,
)
SIBLINGS: tuple[Rule, ...] = (
    siblings.write_without_gradient,
    siblings.keep_gradient_mode,
    siblings.make_view_with_gradient,
    siblings.clone_view,
    siblings.retain_graph,
)
RULES = (*AT_WRITE, *MOVES, *AT_SAVE, *LAST_RESORTS, *CHOICES, *SIBLINGS)


def keeping_rules(fault: Fault) -> tuple[Rule, ...]:
    """Give the rules that may leave the program's meaning as it is, likeliest first."""
    if fault.is_refusal:
        return ()
    if fault.is_of_weight:
        return (*MOVES, *AT_SAVE, *AT_WRITE, *LAST_RESORTS)
    # A module's buffer should stay the tensor that it is, if only a part of it is written.
    manners = {write.manner for write in fault.finding.writes if "self." in write.code}
    is_state = bool(manners) and fault.finding._save.constant
    fills_buffer = is_state and "assignment" in manners
    is_intact = fault.finding.values in ("equal", "disjoint")
    if is_intact or fills_buffer or fault.cause in ("foreign", "checkpoint"):
        aside = (at_write.copy_where_aliased,) if fault.cause == "foreign" else ()
        rest = tuple(rule for rule in AT_WRITE if rule not in aside)
        return (*aside, *AT_SAVE, *rest, *MOVES, *LAST_RESORTS)
    if is_state:  # which is better copied for the save than replaced by a copy of itself
        direct = tuple(rule for rule in AT_WRITE if rule is not at_write.clone_before_write)
        return (*direct, *AT_SAVE, at_write.clone_before_write, *MOVES, *LAST_RESORTS)
    return (*AT_WRITE, *AT_SAVE, *MOVES, *LAST_RESORTS)


def changing_rules(fault: Fault) -> tuple[Rule, ...]:
    """Give the rules that give the program another meaning or, for a sibling error, its first."""
    if not fault.is_refusal:
        return CHOICES
    if fault.cause == "second backward":
        first = (choices.add_losses, siblings.retain_graph)
        return (*first, *(rule for rule in CHOICES if rule not in first))
    # Here the write is meant to reach its target, so a new tensor would lose it.
    must_land = fault.cause in ("no_grad view", "parameter", "overlap") or (
        fault.cause.startswith("leaf") and siblings.is_update(fault)
    )
    if fault.cause.startswith("inference"):
        return (*SIBLINGS, *AT_WRITE)
    return SIBLINGS if must_land else (*AT_WRITE, *SIBLINGS)


def edits(rule: Rule, fault: Fault) -> Iterator[Edit]:
    """Give those of a rule's edits that leave valid Python."""
    found = []
    # A rule guesses from a few common forms. If unusual code trips it, the next has its turn.
    with suppress(AttributeError, LookupError, TypeError, ValueError, RuntimeError):
        for edit in islice(rule(fault), _MOST_EDITS_OF_RULE):
            with suppress(SyntaxError, ValueError):
                for source, text in edit.texts().items():
                    parse(text)
                    text.encode(source.encoding)
                found.append(edit)
    return iter(found)


def likeliest_edit(fault: Fault) -> Edit | None:
    """Give the edit to advise when none has been run."""
    keeping, changing = keeping_rules(fault), changing_rules(fault)
    light = [rule for rule in keeping if rule not in LAST_RESORTS]
    is_choice = fault.is_hidden or fault.is_carried
    ordered = (*changing, *keeping) if is_choice else (*light, *changing, *keeping)
    return next((e for rule in ordered for e in edits(rule, fault) if e.is_likely), None)
