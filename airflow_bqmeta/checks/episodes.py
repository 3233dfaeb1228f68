"""A backtest's episodes: the same failure at one snapshot after another."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import SnapshotSet


class Episodes:
    def __init__(self) -> None:
        self._every: dict[float, int] = {}  # each snapshot's number, by its time
        self._read: dict[TableRef, dict[float, int]] = defaultdict(dict)  # likewise, by dataset

    def note(self, taken: SnapshotSet) -> None:
        read = (self._read[snapshot.ref] for snapshot in taken.snapshots if not snapshot.error)
        for numbers in (self._every, *read):
            numbers[taken.at.timestamp()] = len(numbers)

    def of(self, findings: Iterable[Finding]) -> list[tuple[Finding, datetime]]:
        """Each one's first finding, and when it was last seen. `findings` are oldest first."""
        episodes: list[tuple[Finding, datetime]] = []
        latest: dict[object, int] = {}  # places in `episodes`
        for finding in findings:
            key = finding.ref, finding.check, finding.status, finding.severity, finding.cause
            place = latest.get(key)
            if place is not None and self._follows(finding, episodes[place][1]):
                episodes[place] = episodes[place][0], finding.at
            else:
                latest[key] = len(episodes)
                episodes.append((finding, finding.at))
        return episodes

    def _follows(self, finding: Finding, last: datetime) -> bool:
        """A snapshot that did not read a table's dataset does not end its episode."""
        before, now = last.timestamp(), finding.at.timestamp()
        own = self._read[finding.ref._replace(table="*")]
        numbers = own if before in own and now in own else self._every
        return numbers[now] == numbers[before] + 1
