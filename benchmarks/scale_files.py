"""The commands that take a whole history, beside reading its CSV with Python's `csv`."""

import csv
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

from scale_bqmeta import TimedSandbox, home, run_program
from scale_process import BQMETA, print_table

START, HOUR = datetime(2026, 5, 4, tzinfo=UTC), timedelta(hours=1)
COLUMNS = "snapshot_at dataset_id table_id creation_time last_modified_time row_count size_bytes"
# The hours between a table's loads, and whether each one replaces it.
KINDS = [(24, False)] * 11 + [(24, True)] * 3 + [(1, False), (6, False), (168, False)]
KINDS += [(10**6, False)] * 3
PLAIN_READING = """
import csv, sys, time
from datetime import datetime
began = time.process_time()
with open(sys.argv[1], newline="") as file:
    rows = csv.reader(file)
    next(rows)
    for at, dataset, table, created, modified, count, size in rows:
        times = [datetime.fromisoformat(text) for text in (at, created, modified)]
        counts = int(count), int(size)
print(time.process_time() - began)
"""


def write_history(path: Path, tables: int, days: int) -> None:
    """Hourly snapshots. One load in a hundred is missed, and one is a tenth of its size."""
    random = Random(tables)
    plans = [
        (*random.choice(KINDS), random.randrange(24), random.randint(500, 10**6))
        for _ in range(tables)
    ]
    states = [[START - 9000 * HOUR, START - 30 * HOUR, 200 * step] for *_, step in plans]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS.split())
        for hour in range(24 * days):
            at = START + hour * HOUR
            for n, (state, (every, replaces, phase, step)) in enumerate(
                zip(states, plans, strict=True)
            ):
                if (
                    (hour - phase) % every == 0
                    and every < 1000
                    and (luck := random.random()) > 0.01
                ):
                    state[1] = at - timedelta(seconds=random.randrange(60, 3000))
                    state[0] = state[1] if replaces else state[0]
                    state[2] += int(random.gauss(step, step / 15) * (0.1 if luck > 0.99 else 1))
                times = (time.isoformat() for time in state[:2])
                names = f"dataset_{n // 30}", f"table_{n}_x"
                writer.writerow([at.isoformat(), *names, *times, state[2], 90 * state[2]])


def measure_files(tables: int, days: int = 30) -> None:
    path, rows = home()[0] / "history.csv", tables * days * 24
    write_history(path, tables, days)
    with TimedSandbox() as sandbox:
        plain = min(
            run_program(sandbox, sys.executable, "-c", PLAIN_READING, path).printed
            for _ in range(3)
        )
        runs = {
            f"`{command}`": run_program(sandbox, *BQMETA, *command.split()).usage
            for command in (
                "backtest --history history.csv",
                "history import history.csv",
                "history export",
                "backtest",
            )
        }
    texts = [usage.stdout for usage in runs.values()]
    if texts[2].count("\n") != rows + 1 or texts[0] != texts[3]:
        raise SystemExit("The stored history is not the one that was imported.")
    print(f"{tables:,} tables, {days} days, {rows:,} rows; plain reading takes {plain:.2f} s\n")
    print_table(
        ("Command", "CPU", "Times plain reading", "Peak memory"),
        [
            (name, f"{u.cpu_seconds:.1f} s", f"{u.cpu_seconds / plain:.0f}", f"{u.peak_mb:.0f} MB")
            for name, u in runs.items()
        ],
    )
