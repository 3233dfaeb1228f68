"""A table's changes, each with the jobs that made it."""

from collections import defaultdict

import numpy as np

from airflow_bqmeta.checks.learning.fill import LEAST_LOADS
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.jobs import SAME_WRITE, JobKind
from airflow_bqmeta.model.states import MODIFIED, ROWS, SEEN
from airflow_bqmeta.model.table_jobs import Act, places_in

RECENT = 28


class Changes:
    """A place is that of a state, and stands for the change that led to it."""

    def __init__(self, target: Target) -> None:
        assert target.history
        self.states = states = target.history.states
        self.rows, self.modified, self.seen = states[:, [ROWS, MODIFIED, SEEN]].T
        self.moved = np.diff(self.rows, prepend=self.rows[0])
        self.acts: dict[int, list[Act]] = defaultdict(list)
        writes = [act for act in target.jobs.writes if act.like.kind is not JobKind.DROP]
        for act, place in zip(writes, self.places(*writes), strict=True):
            if place < len(states):
                self.acts[place].append(act)

    def places(self, *acts: Act) -> list[int]:
        return places_in(self.states, [act.run.ended for act in acts])

    def before(self, place: int) -> list[int]:
        """The places of the latest earlier changes of its rows."""
        places: list[int] = np.flatnonzero(self.moved[:place])[-RECENT:].tolist()
        return places

    def usual(self, place: int) -> tuple[float, float]:
        """The rows of a change before that one, and the seconds between two. Both 0 if too few."""
        if len(earlier := self.before(place)) < LEAST_LOADS:
            return 0, 0
        gaps = np.diff(self.modified[earlier])
        return float(np.median(self.moved[earlier])), float(np.median(gaps))

    def is_by_hand(self, place: int) -> bool:
        """Whether only jobs by hand are known of it, and the last of them left it so."""
        acts = self.acts.get(place)
        if not acts or not all(act.is_by_hand for act in acts):
            return False
        return any(is_same_write(act, self.modified[place]) for act in acts)


def is_same_write(act: Act, at: int) -> bool:
    return bool(
        act.run.started - (slack := SAME_WRITE.total_seconds()) <= at <= act.run.ended + slack
    )
