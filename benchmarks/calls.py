"""Count each fix's operator calls and waits for the device, for docs/benchmarks.md."""

import sys
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from accelerator import Accelerator
from accelerator_cases import CASES


def main() -> None:
    print(f"\ntorch {torch.__version__}, at a batch of 4 and then of 400 where they differ")
    print("\n| Call | Operators | Waits |\n|---|---|---|")
    with Accelerator() as accelerator:
        for name, make in CASES.items():
            counts = zip(*(accelerator.count(make(batch)) for batch in (4, 400)), strict=True)
            cells = [", ".join(map(str, dict.fromkeys(pair))) for pair in counts]
            print(f"| {' | '.join([name, *cells])} |")


if __name__ == "__main__":
    main()
