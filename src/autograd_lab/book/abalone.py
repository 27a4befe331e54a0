"""Abalone ages: a small regression problem in which old age is rare.

The data are from Nash, Sellers, Talbot, Cawthorn and Ford (1994), UCI Machine Learning
Repository, https://doi.org/10.24432/C55C7W, CC BY 4.0, as shipped by scikit-lego.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lab._support.extras import require

RARE_BELOW = 100
"""An age is rare if fewer animals than this, of all 4,177, have it."""


class Abalone(NamedTuple):
    x: Tensor  # [N, 10]: seven measurements and three sexes, standardised
    rings: Tensor  # [N]: the age, as the number of rings in the shell
    rare: Tensor  # [N]: whether that age is rare


def split(seed: int, device: torch.device | str = "cpu") -> tuple[Abalone, Abalone]:
    """Shuffle the animals, and return three quarters to train on and a quarter to test on."""
    frame = require("sklego.datasets", "book").load_abalone(as_frame=True)
    sex = frame.pop("sex")
    rings = torch.tensor(frame.pop("rings").to_numpy(), device="cpu")
    frame = frame.assign(**{name: sex == name for name in "FIM"})
    x = torch.tensor(frame.to_numpy(dtype="float32"), device="cpu")
    rare = rings.bincount()[rings] < RARE_BELOW

    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed), device="cpu")
    train, test = order.tensor_split([len(x) * 3 // 4])
    x = (x - x[train].mean(0)) / x[train].std(0)

    def part(rows: Tensor) -> Abalone:
        return Abalone(*(column[rows].to(device) for column in (x, rings.float(), rare)))

    return part(train), part(test)
