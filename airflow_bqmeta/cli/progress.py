"""What a command shows on stderr while it works: its log, and progress bars."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_bqmeta.app.session import Progress, no_progress

LINE_SECONDS = 10


class _ToStderr(logging.Handler):
    """Looks `sys.stderr` up each time: progress bars replace it, and erase what bypasses them."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def log_to_stderr(*, verbose: bool) -> None:
    # Only our own logger: the HTTP libraries' debug lines hold URLs, and a webhook's is a secret.
    logging.basicConfig(format="%(levelname)s: %(message)s", handlers=[_ToStderr()])
    logging.getLogger("airflow_bqmeta").setLevel(logging.DEBUG if verbose else logging.WARNING)


def progress_lines() -> Progress:
    """For long work whose stderr is no terminal, as in CI."""
    counts, due = Counter[str](), time.monotonic() + LINE_SECONDS

    def advance(label: str, done: int, total: int | None) -> None:
        nonlocal due
        counts[label] += done
        if time.monotonic() >= due:
            due = time.monotonic() + LINE_SECONDS
            print(f"{label}: {counts[label]:,}{f' of {total:,}' if total else ''}", file=sys.stderr)

    return advance


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield no_progress
        return
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    tasks: dict[str, rich.progress.TaskID] = {}
    with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bars:

        def advance(label: str, done: int, total: int | None) -> None:
            if label not in tasks:
                tasks[label] = bars.add_task(label, total=total)
            bars.advance(tasks[label], done)

        yield advance
