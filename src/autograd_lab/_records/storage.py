"""A block of memory, and the parts of it that tensors cover."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True, eq=False)
class Region:
    """Elements of a storage: a strided block, or just those `picked` from it."""

    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    itemsize: int
    picked: NDArray[np.int64] | None = None

    @property
    def end(self) -> int:
        """One past the last element."""
        if 0 in self.shape:
            return self.offset
        steps = zip(self.shape, self.stride, strict=True)
        return self.offset + 1 + sum((size - 1) * step for size, step in steps)

    @property
    def key(self) -> tuple[Any, ...]:
        return (self.offset, self.shape, self.stride)

    def differs(self, old: bytes, new: bytes) -> bool:
        """Compare the block's elements in two copies of the bytes from `offset` to `end`."""
        changed = np.frombuffer(old, np.uint8) != np.frombuffer(new, np.uint8)
        elements = changed.reshape(-1, self.itemsize).any(axis=1)
        return bool(Region(0, self.shape, self.stride, 1).block(elements).any())

    def block(self, flat: NDArray[Any]) -> NDArray[Any]:
        """View `flat`, an array as long as the storage, as the tensor views the storage."""
        if self.end > len(flat):
            raise IndexError(f"the region ends at {self.end}, past the array's {len(flat)}")
        strides = [step * flat.itemsize for step in self.stride]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides)

    def select(self, flat: NDArray[Any]) -> NDArray[Any]:
        return self.block(flat) if self.picked is None else flat[self.picked]

    def fill(self, flat: NDArray[Any], value: int) -> None:
        if self.picked is None:
            self.block(flat)[...] = value
        else:
            flat[self.picked] = value

    def mask(self, length: int) -> NDArray[np.bool_]:
        flat = np.zeros(max(length, self.end), dtype=bool)
        self.fill(flat, True)
        return flat


class StorageValues(Protocol):
    """A flat copy of a small storage, read only when the timeline shows it."""

    def tolist(self) -> list[Any]: ...


@dataclass(eq=False)
class Storage:
    """A block of memory. Its names and its shape are learnt as the program runs."""

    names: list[str] = field(default_factory=list)
    layout: Region | None = None  # of the tensor that owns it

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""
