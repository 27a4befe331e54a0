"""Tell `chart[i][j] = x`, which writes to a copy that nobody keeps, from other uses of a read."""

import dis
from functools import lru_cache
from types import CodeType

# Each instruction, with the number of operands that it takes after the container. Python's versions
# differ in which of these they have.
_READS = {"BINARY_SUBSCR": 1, "BINARY_OP []": 1, "BINARY_SLICE": 2}
# `x[j] += y` is known by how it starts: it duplicates the container and its index.
_STORES = {"STORE_SUBSCR": 1, "STORE_SLICE": 2, "DUP_TOP_TWO": 1, "COPY 2": 1, "COPY 3": 2}
# After any other of these, the result may be somewhere else on the stack, or be kept.
_SHUFFLES = ("COPY", "DUP_", "SWAP", "ROT_")


@lru_cache(maxsize=1024)
def is_assigned_into(code: CodeType, offset: int) -> bool:
    """Whether the result of the instruction at `offset` serves only as the `x` of `x[j] = y`.

    It follows the bytecode, which is there even where the source is not. In doubt, it says no.
    """
    above = 0  # how many values lie on top of that result, on the interpreter's stack
    for step in dis.get_instructions(code):
        if step.offset <= offset or step.opname in ("EXTENDED_ARG", "NOP"):
            continue
        key = f"{step.opname} {step.argrepr or step.arg or ''}".rstrip()
        if _STORES.get(key) == above:
            return True
        if _READS.get(key) == above:  # as in chart[i][j][k] = x
            above = 0
            continue
        above += dis.stack_effect(step.opcode, step.arg)
        if above <= 0 or step.opcode in dis.hasjrel or step.opname.startswith(_SHUFFLES):
            break
    return False
