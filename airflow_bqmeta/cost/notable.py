"""The tables that the estimate lists: the largest, the fastest growers and the unused."""

import heapq
from typing import NamedTuple

from airflow_bqmeta.model.json_types import Json

MOST_LISTED = 20


class Grower(NamedTuple):
    entry: Json
    growth: int
    made_day: int  # of its dataset's oldest table


class NotableTables:
    def __init__(self) -> None:
        self.largest: list[Json] = []
        self.idle: list[Json] = []
        self.unqueried: list[Json] = []
        self.growers: list[Grower] = []  # by their growth since their dataset's first read
        self.in_new_datasets: list[Grower] = []  # by their whole size

    def trim(self) -> None:
        for entries in (self.largest, self.idle, self.unqueried):
            entries[:] = heapq.nlargest(MOST_LISTED, entries, key=lambda entry: entry["bytes"])
        self.growers, self.in_new_datasets = map(_fastest, (self.growers, self.in_new_datasets))

    def to_json(self, first_day: int) -> Json:
        """All of a dataset is growth if it was made after `first_day`, the first of any read."""
        new = (table for table in self.in_new_datasets if table.made_day > first_day)
        by_name = {table.entry["table"]: table for table in (*self.growers, *new)}
        fastest = (table for table in _fastest([*by_name.values()]) if table.growth > 0)
        return {
            "largest_tables": self.largest,
            "fastest_growers": [{**t.entry, "growth_bytes": t.growth} for t in fastest],
            "idle_tables": self.idle,
            "unqueried_tables": self.unqueried,
        }


def _fastest(growers: list[Grower]) -> list[Grower]:
    return heapq.nlargest(MOST_LISTED, growers, key=lambda table: table.growth)
