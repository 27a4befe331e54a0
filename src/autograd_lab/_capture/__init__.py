"""Record a running program. This is the only code that patches torch or reads its private names.

A write is tied to a save through the storage that they share:

1. `mode.py` hands each torch call to `calls.py`, before and after it runs.
2. If the call made nodes, `saves.py` reads what they saved. Each save becomes a `LiveSave`, which
   points at the end of its storage's list of writes (`state.py`).
3. Before a call writes to a storage, the live saves on it copy their values. Afterwards
   `writes.py` adds the write to the storage's list.
4. `backward/` examines the saves of each node that a backward needs. The writes after a save's
   place in the list are the ones reported, and its copy shows whether its values changed.

What the mode cannot see has a file each in `sources/`.
"""
