"""Where a history that is being imported overlaps the stored one.

Each snapshot is whole, so two versions of one day would contradict each other: tables would seem
to go and come back, and a recovery statement could name a time after the damage.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime

from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.snapshots import Snapshot, SnapshotSet
from airflow_bqmeta.model.wording import count, listed

Reading = tuple[datetime, TableRef]  # a snapshot's time and its dataset
Span = tuple[datetime, datetime]  # a table's first and last stored rows


class Overlap:
    def __init__(
        self,
        incoming: Callable[[], Iterable[SnapshotSet]],
        stored: set[Reading],
        spans: Mapping[TableRef, Mapping[str, Span]],
        calendar: Calendar,
    ) -> None:
        """`spans` are by dataset, and then by table or family."""
        self._stored, self._spans, self._calendar = stored, spans, calendar
        self.clashes: dict[Reading, str] = {}  # each with its reason
        if not spans:
            return
        own = {(taken.at, s.ref) for taken in incoming() for s in taken.snapshots}
        self._taken_days = {(calendar.day_of(at), ref) for at, ref in stored - own}
        for taken in incoming():
            for snapshot in taken.snapshots:
                if not snapshot.error and (why := self._clash(taken.at, snapshot)):
                    self.clashes[taken.at, snapshot.ref] = why

    def _clash(self, at: datetime, snapshot: Snapshot) -> str | None:
        spans = self._spans.get(snapshot.ref, {})
        names = {family_name(name) for name, _ in snapshot.live()}
        if (at, snapshot.ref) in self._stored:
            new = sorted(name for name in names if name not in spans or spans[name][0] > at)
            return f"the history has these snapshots without {listed(new)}" if new else None
        if (self._calendar.day_of(at), snapshot.ref) in self._taken_days:
            return "the history has other snapshots of these days"
        lacking = sorted(n for n, (a, z) in spans.items() if a < at < z and n not in names)
        return f"the source lacks {listed(lacking)}, which would seem gone" if lacking else None

    def in_words(self) -> str:
        days: dict[TableRef, set[date]] = defaultdict(set)
        reasons: dict[TableRef, str] = {}
        for (at, ref), why in self.clashes.items():
            days[ref].add(self._calendar.day_of(at))
            reasons.setdefault(ref, why)
        return listed(
            [
                f"{ref.project}.{ref.dataset} on {count(len(own), 'day')} from {min(own)} to "
                f"{max(own)} ({reasons[ref]})"
                for ref, own in days.items()
            ],
            most=3,
        )
