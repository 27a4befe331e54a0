"""Cap the memory in snapshots. A graph that is kept and never run would gain some at each step."""

import weakref
from dataclasses import dataclass

from autograd_lab._capture.state import LiveSave, StorageState

MOST_BYTES = 256 << 20


@dataclass(slots=True)
class _Batch:
    """The snapshots that one write caused."""

    state: StorageState
    saves: list["weakref.ref[LiveSave]"]

    def live(self) -> list[LiveSave]:
        return [save for each in self.saves if (save := each()) and save.snapshot is not None]


def _nbytes(saves: list[LiveSave]) -> int:
    return sum({id(save.snapshot): save.event.nbytes for save in saves}.values())


class SnapshotBudget:
    """Past the cap it drops the oldest, but never the latest snapshots of any storage."""

    def __init__(self) -> None:
        self.is_capped = True
        self._batches: list[_Batch] = []
        self._bytes = 0  # some of which may have been freed since
        self._count_at_bytes, self._count_at_length = MOST_BYTES, 1024

    def add(self, state: StorageState, saves: list[LiveSave]) -> bool:
        """Count new snapshots, and say whether older ones had to go."""
        if not self.is_capped:
            return False
        self._batches.append(_Batch(state, list(map(weakref.ref, saves))))
        self._bytes += _nbytes(saves)
        is_due = self._bytes > self._count_at_bytes or len(self._batches) > self._count_at_length
        return is_due and self._trim()

    def _trim(self) -> bool:
        live = [(batch, saves) for batch in self._batches if (saves := batch.live())]
        latest = {batch.state: batch for batch, _ in live}
        self._bytes, self._batches = sum(_nbytes(saves) for _, saves in live), []
        for batch, saves in live:
            if self._bytes <= MOST_BYTES or latest[batch.state] is batch:
                self._batches.append(batch)
                continue
            self._bytes -= _nbytes(saves)
            for save in saves:
                save.snapshot = save.memory = None
        # Counting takes time, so let some more gather first.
        self._count_at_bytes = max(MOST_BYTES, self._bytes + MOST_BYTES // 8)
        self._count_at_length = 1024 + 2 * len(self._batches)
        return len(self._batches) < len(live)
