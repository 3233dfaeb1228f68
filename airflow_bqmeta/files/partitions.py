"""The rows of a history file that have a `partition_id`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.slices import (
    EARLIEST_SLICE,
    Partitioning,
    SliceReading,
    Slices,
    SliceState,
    with_reading,
)
from airflow_bqmeta.model.snapshots import Snapshot, TableState
from airflow_bqmeta.model.time import to_seconds

UNDATED = ("__NULL__", "__UNPARTITIONED__")


def parse_partition_id(text: str) -> str:
    """A spreadsheet may have put dashes or slashes in a day's id."""
    if text.upper() in UNDATED:
        return text.upper()
    parts = text.replace("/", "-").split("-")
    digits = "".join(part.zfill(2) for part in parts) if len(parts[0]) == 4 else text
    if len(digits) > Period.HOUR.digits or not Period.of_id(digits):
        raise InputError(
            f"{text[:60]!r} is not the id of a partition by time. Write it like 20260817, "
            "2026081704, 202608 or 2026, or leave it empty in the table's own row."
        )
    return digits


def added_up(partitions: Sequence[TableState]) -> TableState:
    """The table of which a file lists only the partitions."""
    return max(partitions, key=lambda state: state.modified)._replace(
        created=min(state.created for state in partitions),
        rows=sum(state.rows for state in partitions),
        size=sum(state.size for state in partitions),
    )


class FilePartitions:
    """Follows each table's slices through a file, so that a snapshot has only the changes."""

    def __init__(self) -> None:
        self._known: dict[TableRef, dict[str, Slices]] = defaultdict(dict)

    def add_to(
        self,
        snapshot: Snapshot,
        partitions: Mapping[str, Mapping[str, TableState]],
    ) -> None:
        tables, followed = snapshot.tables, self._known[snapshot.ref]
        for name in sorted(tables.keys() & {*followed, *partitions}):
            known = followed.get(name)
            reading = _reading(tables[name], partitions.get(name, {}), known)
            if reading is None:
                continue
            assert reading.partitioning
            is_same = known and known.partitioning == reading.partitioning
            known = known if known and is_same else Slices(reading.partitioning)
            snapshot.slices[name] = reading._replace(states=known.changes(reading), whole_from=None)
            after = with_reading(known, snapshot.slices[name], 0)
            assert after
            followed[name] = Slices(after.partitioning, after.latest)


def _reading(
    live: TableState, partitions: Mapping[str, TableState], known: Slices | None
) -> SliceReading | None:
    """A file may list only the partitions that changed. Those that add up to the total are all."""
    partitioning, states = known and known.partitioning, {}
    for partition_id, state in partitions.items():
        if dated := Period.of_id(partition_id):
            partitioning = Partitioning(dated[0])
            states[dated[0].number(dated[1])] = SliceState(
                state.rows, state.size, to_seconds(state.modified)
            )
    adds_up = sum(state.rows for state in partitions.values()) == live.rows
    whole_from = EARLIEST_SLICE if adds_up else None
    return (
        SliceReading(partitioning, states, to_seconds(live.modified), whole_from)
        if partitioning
        else None
    )
