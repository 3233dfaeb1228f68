"""What a run knows of the tables that views may read, and which of them lie behind a view."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation
from airflow_bqmeta.checks.lateness.last_load import last_load
from airflow_bqmeta.checks.lateness.last_write import LastWrite
from airflow_bqmeta.checks.rows import full_state, is_often_empty
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, Finding
from airflow_bqmeta.model.names import TableRef, is_under
from airflow_bqmeta.model.shards import family_name, is_family
from airflow_bqmeta.model.snapshots import TABLE, VIEW, TableState
from airflow_bqmeta.model.states import MODIFIED, SEEN
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.views import ViewRecord
from airflow_bqmeta.policy.plan import Plan

RECENT_LOADS = 200
DEEPEST = 50  # BigQuery itself allows 16 levels of views


class KnownTable(NamedTuple):
    live: TableState
    view: ViewRecord | None = None
    written: LastWrite | None = None  # kept only where a view may be held to a limit
    findings: Sequence[Finding] = ()  # likewise; those of freshness and growth
    is_recorded: bool = True
    was_emptied: bool = False
    loads: Sequence[int] = ()  # the times of the latest that its history shows
    watched: int = 0  # for how many seconds

    @property
    def is_unsure(self) -> bool:
        return bool(self.written and not self.written.is_sure)


class Gap(Enum):
    """Why a name leads to no known table."""

    GONE = auto()
    UNREADABLE = auto()
    UNJUDGED = auto()  # it is there
    UNSEEN = auto()  # nobody has looked


class KnownTables:
    def __init__(self, plan: Plan) -> None:
        self._policy = policy = plan.policy
        rules = (*policy.rules, *policy.dbt_rules)
        self._has_limits = bool(plan.gate) or any(rule.freshness.has_limit for rule in rules)
        self.tables: dict[TableRef, KnownTable] = {}
        self._errors: dict[TableRef, str] = {}  # by dataset
        self._denied: dict[TableRef, dict[str, str]] = defaultdict(dict)  # and then by table
        self.asked: set[TableRef] = set()  # looked for by name
        self._names: dict[TableRef, dict[str, str]] = defaultdict(dict)  # by their lower case
        self._whole: set[TableRef] = set()
        self.now = 0

    def add(self, dataset: DatasetTargets, evaluation: Evaluation, *, is_whole: bool) -> None:
        snapshot = dataset.snapshot
        if snapshot.error:
            self._errors[snapshot.ref] = snapshot.error
            return
        self._denied[snapshot.ref] |= snapshot.denied
        if is_whole:
            self._whole.add(snapshot.ref)
        self._names[snapshot.ref] |= {n.lower(): n for n in (*snapshot.tables, *snapshot.families)}
        for target in dataset.targets:
            self.now = target.seconds
            if target.live and target.history and target.is_asked:
                known = KnownTable(target.live, target.history.view if target.is_view else None)
                self.tables[target.ref] = self._judged(known, target, evaluation.findings[target])

    def _judged(self, known: KnownTable, target: Target, findings: list[Finding]) -> KnownTable:
        if not self._has_limits or known.live.type != TABLE:
            return known
        state = full_state(target) if target.shows_data else None
        return known._replace(
            written=last_load(target),
            loads=np.unique(target.loads[:, MODIFIED])[-RECENT_LOADS:].tolist(),
            watched=int(target.seconds - target.states[0, SEEN]),
            findings=[f for f in findings if f.check in (FRESHNESS, GROWTH) and target.is_watched],
            is_recorded=target.is_recorded,
            was_emptied=bool(
                state and not state.total_rows and not is_often_empty(target, named=False)
            ),
        )

    def find(self, ref: TableRef) -> list[TableRef] | Gap:
        """The known tables that a name in a view's SQL stands for. It may end in a wildcard."""
        dataset, is_asked = ref._replace(table="*"), ref in self.asked
        is_wildcard = ref.table.endswith("*")
        if ref in self.tables and not is_wildcard:
            return [ref]
        if self.error_of(ref):
            return Gap.UNREADABLE
        # A run need not read what the policy excludes.
        is_whole = dataset in self._whole and not self._policy.excludes(ref)
        names = self.names_for(ref)
        known = [own for own in names if own in self.tables]
        if is_wildcard and known and (is_asked or (is_whole and known == names)):
            return known
        # That its family is there does not show that a shard is.
        is_there = names and (is_wildcard or not (is_asked and is_family(names[0].table)))
        if is_there or self._policy.is_own(ref):
            return Gap.UNJUDGED
        return Gap.GONE if is_whole or is_asked else Gap.UNSEEN

    def error_of(self, ref: TableRef) -> str | None:
        """Why a table that `ref` stands for, or its whole dataset, could not be read."""
        dataset = ref._replace(table="*")
        denied = self._denied.get(dataset, {})
        errors = (error for name, error in denied.items() if fnmatchcase(name, ref.table))
        return self._errors.get(dataset) or next(errors, None)

    def names_for(self, ref: TableRef) -> list[TableRef]:
        """The names that findings use for the existing tables that `ref` stands for."""
        names = self._names.get(ref._replace(table="*"), {})
        found: Iterable[str | None] = [
            names.get(ref.table.lower()) or names.get(family_name(ref.table).lower())
        ]
        if ref.table.endswith("*"):
            found = (name for name in names.values() if is_under(ref._replace(table=name), ref))
        return [ref._replace(table=name) for name in found if name]


class Served(NamedTuple):
    """How new a table's data is, as a view serves it."""

    at: datetime
    ref: TableRef  # a table, or a materialized view that lags behind its tables
    is_refresh: bool = False


@dataclass
class Behind:
    tables: dict[TableRef, KnownTable] = field(default_factory=dict)  # with a time of writing
    times: dict[TableRef, Served] = field(default_factory=dict)  # of the same tables
    timeless: set[TableRef] = field(default_factory=set)  # such as external tables
    gaps: dict[TableRef, Gap] = field(default_factory=dict)
    problems: dict[TableRef, str] = field(default_factory=dict)  # by view

    def add(self, other: Behind) -> None:
        self.tables |= other.tables
        self.timeless |= other.timeless
        self.gaps |= other.gaps
        self.problems |= other.problems
        for ref, time in other.times.items():  # a table may be read by two ways
            self.times[ref] = min(time, self.times.get(ref, time))

    def with_gap(self, *gaps: Gap) -> list[TableRef]:
        return sorted(ref for ref, gap in self.gaps.items() if gap in gaps)


class Follower:
    """Make a new one when more has become known."""

    def __init__(self, known: KnownTables) -> None:
        self._known = known
        self._followed: dict[TableRef, Behind] = {}
        self._path: list[TableRef] = []

    def behind(self, view: TableRef) -> Behind:
        if view in self._path:
            return Behind(problems={view: "is part of a cycle of views"})
        if len(self._path) > DEEPEST:
            return Behind(problems={view: f"lies behind more than {DEEPEST} other views"})
        if view not in self._followed:
            self._path.append(view)
            self._followed[view] = self._follow(view, self._known.tables[view].view)
            self._path.pop()
        return self._followed[view]

    def _follow(self, view: TableRef, record: ViewRecord | None) -> Behind:
        if record is None:
            return Behind(gaps={view: Gap.UNJUDGED})
        behind = Behind(problems={view: record.problem} if record.problem else {})
        for name in record.reads:
            found = self._known.find(name)
            if found is Gap.GONE and name in record.guesses:
                continue  # it is a column of another table
            if isinstance(found, Gap):
                behind.gaps[name] = found
                continue
            for ref in found:
                behind.add(self._table(ref, name))
        refreshed = record.refresh and from_seconds(record.refresh.serves_until(self._known.now))
        if refreshed:
            lagging = Served(refreshed, view, is_refresh=True)
            behind.times = {r: lagging if refreshed < t.at else t for r, t in behind.times.items()}
        return behind

    def _table(self, ref: TableRef, name: TableRef) -> Behind:
        table = self._known.tables[ref]
        if table.live.type == VIEW:
            return self.behind(ref)
        prefix = name.table.removesuffix("*")
        reads_old_shards = is_family(ref.table) and not table.live.table_id.startswith(prefix)
        if table.written is None or reads_old_shards:
            return Behind(timeless={name if reads_old_shards else ref})
        return Behind({ref: table}, {ref: Served(table.written.at, ref)})
