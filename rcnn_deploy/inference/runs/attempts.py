"""What the Ray workers of one run have begun, kept in files so that it outlives their deaths."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# One death may be a lost machine's. After two, the work itself is taken for the cause.
MOST_DEATHS = 2


@dataclass(frozen=True)
class Attempts:
    folder: Path  # on the file system that the nodes share

    def begin(self, task: int) -> int:
        """Note that `task` has begun. Returns how often it had before."""
        with (self.folder / f"task-{task}").open("ab") as tally:
            before = tally.tell()
            tally.write(b"x")
        return before

    def last_begun(self) -> int:
        return max((int(path.name[5:]) for path in self.folder.glob("task-*")), default=-1)

    @contextmanager
    def attempt(self, name: str) -> Iterator[bool]:
        """Yield whether `name` is still worth a try. Dying inside the block counts against it."""
        note = self.folder / f"deaths-{name}"
        if note.exists() and note.stat().st_size >= MOST_DEATHS:
            yield False
            return
        with note.open("ab") as tally:
            tally.write(b"x")
        try:
            yield True
        finally:
            note.unlink()

    def stop(self) -> None:
        (self.folder / "stop").touch()

    def is_stopped(self) -> bool:
        return (self.folder / "stop").exists()
