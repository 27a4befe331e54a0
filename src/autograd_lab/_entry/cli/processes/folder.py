"""The private folder in which the processes of one run meet.

Each writes its own files, and never waits for another, so any of them may be killed at any time.
"""

import os
import pickle
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_lab._entry.cli.ranks import claim
from autograd_lab._entry.cli.settings import Settings

if TYPE_CHECKING:
    from autograd_lab._entry.cli.processes.record import Record

FOLDER_VARIABLE = "AUTOGRAD_LAB_RUN"
LAUNCH_VARIABLE = "AUTOGRAD_LAB_LAUNCH"
_TRACED, _CALLED = b"t", b"c"


def new_name() -> str:
    """Give a name that no other process has. An id will not do, as it outlives an `exec`."""
    return os.urandom(8).hex()


@dataclass(frozen=True)
class RunFolder:
    path: Path
    settings: Settings

    @classmethod
    def create(cls, settings: Settings) -> "RunFolder":
        path = Path(tempfile.mkdtemp(prefix="autograd-lab-")).absolute()
        (path / "settings").write_bytes(pickle.dumps(settings))
        return cls(path, settings)

    @classmethod
    def open(cls, path: str | None) -> "RunFolder | None":
        """Give None if there is no such run, or if it is over."""
        if not path:
            return None
        try:
            return cls(Path(path), pickle.loads(Path(path, "settings").read_bytes()))
        except FileNotFoundError:
            return None

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    @property
    def is_removed(self) -> bool:
        return not self.path.is_dir()

    # What each process has seen

    def publish(self, record: "Record") -> None:
        draft = self.path / f"{record.name}.draft"
        with suppress(FileNotFoundError):
            draft.write_bytes(record.to_bytes(pictures=self.settings.html is not None))
            draft.replace(draft.with_suffix(".record"))

    def count(self, name: str, traced: bool) -> None:
        """Count a traced backward run, or a call for `--backwards`. Publishing costs far more."""
        # Opened each time, as the program may close every descriptor and use the number again.
        with suppress(OSError), (self.path / f"{name}.count").open("ab", buffering=0) as file:
            file.write(_TRACED if traced else _CALLED)

    def others(self, name: str) -> list[Path]:
        return sorted(file for file in self.path.glob("*.record") if file.stem != name)

    def records(self, but: str) -> list["Record"]:
        from autograd_lab._entry.cli.processes.record import Record

        records = []
        for file in self.others(but):
            record = Record.from_bytes(file.read_bytes())
            with suppress(FileNotFoundError):
                marks = file.with_suffix(".count").read_bytes()
                record = record.with_counts(marks.count(_TRACED), marks.count(_CALLED))
            records.append(record)
        return sorted(records, key=lambda each: (each.rank or 0, each.pid))

    def claim(self, key: str) -> bool:
        """Say whether this is the first time that any process has asked for `key`."""
        return claim(self.path, key)

    # The Pythons that were launched, and whether each came to be followed

    def expect(self, command: str) -> str:
        """Give a name for `LAUNCH_VARIABLE`, by which `sitecustomize` says that it has run."""
        name = new_name()
        self._leave(f"{name}.expected", command)
        return name

    def forget(self, launch: str) -> None:
        (self.path / f"{launch}.expected").unlink(missing_ok=True)

    def launches(self) -> list[tuple[str, int | None]]:
        """Give each command, with its process's id if it has started under our settings."""
        launches = []
        for file in self.path.glob("*.expected"):
            pid = _read(file.with_suffix(".started"))
            launches.append((_read(file), int(pid) if pid else None))
        return sorted(launches, key=lambda launch: launch[0])

    def leave_unfollowed(self, why: str) -> None:
        self._leave(f"{new_name()}.unfollowed", why)

    def unfollowed(self) -> list[str]:
        return sorted({_read(file) for file in self.path.glob("*.unfollowed")})

    # --stop-at-first

    def ask_to_stop(self) -> None:
        self._leave("stop", "")

    @property
    def is_asked_to_stop(self) -> bool:
        return (self.path / "stop").exists()

    def _leave(self, name: str, text: str) -> None:
        with suppress(OSError):
            (self.path / name).write_text(text, encoding="utf-8", errors="replace")


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""
