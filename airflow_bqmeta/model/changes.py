"""A table's changes, from its snapshots and the jobs between them. Times are epoch seconds."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from airflow_bqmeta.model import schemas
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.jobs import SAME_WRITE, JobKind
from airflow_bqmeta.model.states import CREATED, INFERRED, MODIFIED, ROWS, SEEN
from airflow_bqmeta.model.table_jobs import Act

FIRST_SEEN, MADE, MADE_AGAIN, CHANGED = "first seen", "created", "replaced", "changed"
DROPPED = "dropped"
MOST_NOTABLE = 3

_SAME_WRITE = int(SAME_WRITE.total_seconds())


@dataclass(slots=True)
class Change:
    at: int
    kind: str
    before: int | None  # rows; None where neither a snapshot nor a job gives the figure
    after: int | None
    act: Act | None = None
    columns: list[schemas.Change] = field(default_factory=list)
    is_inferred: bool = False
    is_timed: bool = True  # or else `at` is the snapshot that saw it

    @property
    def added(self) -> int | None:
        if self.before is not None and self.after is not None:
            return self.after - self.before
        return _added(self.act)

    @property
    def is_notable(self) -> bool:
        return (self.added or 0) < 0 or bool(self.columns or (self.act and self.act.is_by_hand))


class ChangeLog:
    """A step leads from one state to the next. The last leads on from the newest state."""

    def __init__(
        self, table: TableHistory, acts: Sequence[Act], columns: Sequence[schemas.Change]
    ) -> None:
        """`acts` are its successful writes, oldest first."""
        self._table, self._acts, self._columns = table, acts, columns
        modified, seen = table.states[:, MODIFIED], table.states[:, SEEN]
        # A delete may leave the modified time where it was, and a clock may be ahead.
        self._is_timed = modified <= seen + _SAME_WRITE
        self._is_timed[1:] &= modified[1:] > modified[:-1]
        self._times = np.maximum.accumulate(np.where(self._is_timed, modified, seen))

    def since(self, start: int) -> list[Change]:
        """Newest first."""
        steps = range(int(self._times.searchsorted(start - _SAME_WRITE)), len(self._times) + 1)
        return [change for change in self._of(steps) if change.at >= start]

    def latest(self, start: int, most: int) -> list[Change]:
        """The newest, and the last few that lost rows, changed columns or were made by hand."""
        last = len(self._times)
        losses = np.flatnonzero(np.diff(self._table.states[:, ROWS]) < 0)[-MOST_NOTABLE:] + 1
        acts = [act for act in self._acts if act.is_by_hand or act.run.added < 0][-MOST_NOTABLE:]
        steps = {*range(max(last - most, 0), last + 1), *losses.tolist()}
        steps.update(map(self._step_of_act, acts), map(self._step_of_column, self._columns))
        found = [change for change in self._of(sorted(steps)) if change.at >= start]
        return found[:most] + [c for c in found[most:] if c.is_notable][:MOST_NOTABLE]

    def _of(self, steps: Sequence[int]) -> Iterator[Change]:
        return (change for step in reversed(steps) for change in reversed(self._changes(step)))

    def _step_of_act(self, act: Act) -> int:
        """A job ends just after the table's modified time, and cannot have begun after it."""
        earliest = max(act.run.ended - _SAME_WRITE, min(act.run.started, act.run.ended - 5))
        return int(self._times.searchsorted(earliest))

    def _step_of_column(self, column: schemas.Change) -> int:
        return max(int(self._table.states[:, SEEN].searchsorted(column.at, "right")) - 1, 0)

    def _changes(self, step: int) -> list[Change]:
        first = bisect_right(self._acts, step - 1, key=self._step_of_act)
        last = bisect_right(self._acts, step, first, key=self._step_of_act)
        acts, table = self._acts[first:last], self._table
        if step < len(table.states):
            changes = _shared_out(self._seen(step), acts)
            altered = [c for c in changes if c.act and c.act.like.kind is JobKind.DEFINE]
            own = [column for column in self._columns if self._step_of_column(column) == step]
            (altered or changes)[-1].columns = own
            return changes
        if table.gone_at is None:
            return [_by_job(act) for act in acts]
        return _shared_out(Change(table.gone_at, DROPPED, table.rows, 0, is_timed=False), acts)

    def _seen(self, step: int) -> Change:
        states, is_timed = self._table.states, bool(self._is_timed[step])
        state, earlier = states[step].tolist(), states[step - 1].tolist() if step else None
        kind, before = FIRST_SEEN, None
        if earlier:
            is_new = earlier[CREATED] != state[CREATED] and not self._table.shard_count
            kind, before = MADE_AGAIN if is_new else CHANGED, earlier[ROWS]
        elif state[MODIFIED] - state[CREATED] <= _SAME_WRITE and not self._table.shard_count:
            kind = MADE
        at = int(self._times[step])
        return Change(at, kind, before, state[ROWS], None, [], bool(state[INFERRED]), is_timed)


def _shared_out(seen: Change, acts: Sequence[Act]) -> list[Change]:
    """What two snapshots show as one change, as a change for each job between them."""
    if not acts:
        return [seen]
    changes = [_by_job(act) for act in acts]
    last = changes[-1]
    is_by_last = abs(last.at - seen.at) <= _SAME_WRITE or not seen.is_timed
    if is_by_last and (last.kind == DROPPED) == (seen.kind == DROPPED):
        is_alone = len(changes) == 1 and seen.kind != FIRST_SEEN
        last.kind = seen.kind if is_alone and seen.kind != CHANGED else last.kind
        last.is_inferred = seen.is_inferred
    else:
        changes.append(replace(seen, before=None))
    own = _added(changes[0].act)
    if len(changes) == 1 and own is not None and seen.added not in (None, own):
        # Something else wrote before it, and that is not this job's doing.
        changes.insert(0, Change(changes[0].at, CHANGED, None, None, is_timed=False))
    changes[0].before, changes[-1].after = seen.before, seen.after
    moves = [_added(change.act) for change in changes]
    known = sum(move or 0 for move in moves)
    if seen.before is None or seen.after is None or moves.count(None) > 1:
        return changes
    # Figures that do not add up, as with streamed rows, say nothing of the rows in between.
    if None in moves or seen.before + known == seen.after:
        rest = seen.after - seen.before - known
        rows = [*accumulate((rest if m is None else m for m in moves), initial=seen.before)]
        for place, change in enumerate(changes if min(rows) >= 0 else ()):
            change.before, change.after = rows[place : place + 2]
    return changes


def _by_job(act: Act) -> Change:
    job = act.like
    is_whole = job.replaces and not job.partition and job.kind is not JobKind.EDIT
    kind = DROPPED if job.kind is JobKind.DROP else MADE_AGAIN if is_whole else CHANGED
    return Change(act.run.ended, kind, None, None, act)


def _added(act: Act | None) -> int | None:
    if act and act.like.kind is JobKind.DEFINE and not act.like.replaces:
        return 0
    return (act and act.run.added) or None
