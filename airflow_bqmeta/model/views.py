"""What is known of a view's definition."""

from __future__ import annotations

from typing import Any, NamedTuple

from airflow_bqmeta.model.names import TableRef


class Refresh(NamedTuple):
    """The last refresh of a materialized view."""

    at: int | None = None  # it holds its tables' data up to this time
    error: str | None = None  # of the last automatic refresh
    max_staleness: int = 0  # in seconds; without it, a query merges in its tables' later changes

    def serves_until(self, now: int) -> int:
        """The time up to which a query on the view sees its tables' data."""
        return max(self.at, now - self.max_staleness) if self.at else now


class Definition(NamedTuple):
    sql: str
    refresh: Refresh | None = None  # None for a view that is not materialized


class ViewRecord(NamedTuple):
    """A definition as the history keeps it: the tables that it names, and never its SQL."""

    at: int
    version: int  # the view's time when it was read; 0 if it could not be
    digest: str  # of the SQL
    reads: tuple[TableRef, ...] = ()
    problem: str | None = None  # why it may read others too
    refresh: Refresh | None = None
    guesses: tuple[TableRef, ...] = ()  # those of `reads` that may be columns, as `o.items` is

    def to_json(self) -> dict[str, Any]:
        refresh = self.refresh and self.refresh._asdict()
        names = {"reads": [*map(str, self.reads)], "guesses": [*map(str, self.guesses)]}
        return {**self._asdict(), **names, "refresh": refresh}

    @classmethod
    def from_json(cls, item: dict[str, Any]) -> ViewRecord:
        reads, guesses = (tuple(map(TableRef.parse, item.get(k, ()))) for k in ("reads", "guesses"))
        if (refresh := item.get("refresh")) is not None:
            refresh = Refresh(**{key: refresh[key] for key in Refresh._fields if key in refresh})
        if (problem := item.get("problem")) and "guesses" not in item:  # its words were never tried
            return cls(item["at"], 0, "", reads, problem, refresh)
        return cls(item["at"], item["version"], item["digest"], reads, problem, refresh, guesses)
