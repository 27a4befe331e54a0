"""Run each fix beside its peer, and print the tables of docs/benchmarks.md."""

import argparse
import gc
import os
import platform
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import cases
import torch

from autograd_lab.book.speed import race

MEMORY_LIMIT = 1.25


class Match(NamedTuple):
    ours: str
    peer: str
    work: str  # with a place for the size
    make: Callable[[int], cases.Pair]
    size: int
    target: float


class Growth(NamedTuple):
    ours: str
    work: str
    make: Callable[[int], cases.Pair]
    size: int
    power: int = 1  # of the size, in the algorithm's time and memory


NARROW = partial(cases.forest, inputs=64, hidden=64)
WIDE = partial(cases.forest, inputs=300, hidden=150)

MATCHES = [
    Match("FDS.smooth", "loop over buckets", "{} × 2048", cases.fds_smooth, 256, 20),
    Match("FDS statistics", "loop over buckets", "{} × 2048", cases.fds_statistics, 12_000, 8),
    Match("TreeLSTM", "pytorch-tree-lstm", "{} trees, 64 → 64", NARROW, 256, 5),
    Match("TreeLSTM", "pytorch-tree-lstm", "{} trees, 300 → 150", WIDE, 25, 2),
    Match("inside", "torch-struct", "{} words", cases.inside, 40, 2),
    Match("inside", "torch-struct", "{} words", cases.inside, 80, 2),
    Match("Chart", "clone on read", "{} steps", cases.chart, 256, 3),
    Match("spectral_norm", "PyTorch's", "{} × 1024", cases.spectral_norm, 1024, 1),
]
GROWTHS = [
    Growth("FDS.smooth", "{} samples", cases.fds_smooth, 256),
    Growth("FDS statistics", "{} samples", cases.fds_statistics, 12_000),
    Growth("TreeLSTM", "{} trees", NARROW, 256),
    Growth("TreeLSTM", "a chain of {}", cases.chain, 500),
    Growth("inside", "{} words", cases.inside, 40, power=3),
    Growth("Chart", "{} steps", cases.chart, 256),
    Growth("spectral_norm", "{} × 1024", cases.spectral_norm, 1024),
]

Timer = Callable[[dict[str, cases.Program]], dict[str, float]]


def against_peer(match: Match, device: str, timer: Timer, misses: list[str]) -> list[str]:
    pair = build(match.make, match.size, device)
    ours, peer = timer(pair._asdict()).values()
    memory = peak_bytes(pair.ours, device) / peak_bytes(pair.peer, device)
    name = f"{match.ours}, {match.work.format(match.size)}"
    if peer / ours < match.target:
        misses.append(f"{name}: {peer / ours:.2f}× as fast, and the target is {match.target}×")
    if memory > MEMORY_LIMIT:
        misses.append(f"{name}: {memory:.2f}× the memory, and the limit is {MEMORY_LIMIT}×")
    return [
        match.ours,
        match.peer,
        match.work.format(f"{match.size:,}"),
        f"{1000 * ours:.1f}",
        f"{1000 * peer:.1f}",
        f"{peer / ours:.2f}×",
        f"{memory:.2f}×",
    ]


def at_ten_times(growth: Growth, device: str, timer: Timer) -> list[str]:
    times, peaks = [], []
    for size in growth.size, 10 * growth.size:
        program = build(growth.make, size, device).ours
        times.append(timer({"ours": program})["ours"])
        peaks.append(peak_bytes(program, device))
    return [
        growth.ours,
        growth.work.format(f"{growth.size:,}"),
        f"{times[1] / times[0]:,.1f}×",
        f"{peaks[1] / peaks[0]:,.1f}×",
        f"{10**growth.power:,}×",
    ]


def build(make: Callable[[int], cases.Pair], size: int, device: str) -> cases.Pair:
    torch.manual_seed(0)
    with torch.device(device):
        return make(size)


def peak_bytes(program: cases.Program, device: str) -> int:
    """The most tensor memory that one call holds at once, beyond what was there before it."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        program()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        program()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in changes))


def where_time_goes(match: Match, device: str) -> list[str]:
    program = build(match.make, match.size, device).ours
    program()
    shares: dict[str, list[float]] = defaultdict(list)
    for _ in range(9):
        with torch.autograd.profiler.profile() as profile:
            program()
        for operator in profile.key_averages():
            shares[operator.key].append(operator.self_cpu_time_total)
    # The profiler reads the wall clock, so each operator's best run is the least disturbed.
    best = Counter({name.removeprefix("aten::"): min(each) for name, each in shares.items()})
    top = [f"`{name}` {time / best.total():.0%}" for name, time in best.most_common(4)]
    return [match.ours, match.work.format(f"{match.size:,}"), ", ".join(top)]


def hardware(device: str, threads: int) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, wall time"
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    clock = "CPU time" if threads == 1 and sys.platform != "win32" else "wall time"
    return f"{model[1] if model else platform.machine()}, {threads} thread(s), {clock}"


def print_table(columns: str, rows: Iterable[list[str]]) -> None:
    print(f"\n| {columns} |\n" + "|---" * len(columns.split("|")) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="CPU threads (default: 1)")
    parser.add_argument("--device", choices=devices, help="default: each in turn")
    parser.add_argument("--only", default="", help="run the fixes whose name contains this")
    parser.add_argument("--seconds", type=float, default=3, help="for each timing (default: 3)")
    parser.add_argument("--no-growth", action="store_true", help="leave out the second table")
    parser.add_argument("--profile", action="store_true", help="add our costliest CPU operators")
    args = parser.parse_args()
    if args.threads < 1:
        parser.error(f"--threads must be at least 1, got {args.threads}")
    matches = [each for each in MATCHES if args.only.lower() in each.ours.lower()]
    growths = [each for each in GROWTHS if args.only.lower() in each.ours.lower()]
    if not matches:
        parser.error(f"--only {args.only} is in none of {sorted({m.ours for m in MATCHES})}")

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    torch.set_num_threads(args.threads)
    timer = partial(race, seconds=args.seconds, threads=args.threads)
    for device in [args.device] if args.device else devices:
        versions = f"torch {torch.__version__}, Python {platform.python_version()}"
        print(f"\n{hardware(device, args.threads)}, {versions}")
        misses: list[str] = []
        print_table(
            "Ours | Peer | Work | Ours, ms | Peer, ms | Speed-up | Peak memory",
            (against_peer(match, device, timer, misses) for match in matches),
        )
        if misses:
            print("\nShort of the target:", *misses, sep="\n  ")
        if not args.no_growth:
            brief = partial(timer, rounds=3, seconds=args.seconds / 3)
            print_table(
                "Ours | Ten times | Time | Peak memory | The algorithm needs",
                (at_ten_times(growth, device, brief) for growth in growths),
            )
        if args.profile and device == "cpu":
            print_table("Ours | Work | Time", (where_time_goes(match, device) for match in matches))


if __name__ == "__main__":
    main()
