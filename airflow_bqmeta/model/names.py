"""The names of projects, datasets and tables."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, urlencode

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.shards import is_family, stem_of

# In the history's dataset.
OWN_TABLE = re.compile(
    r"snapshots|events|daily|partitions|incidents|load_counts|task_[0-9a-f]{12}_page"
)


class TableRef(NamedTuple):
    """A table, a family (`events_*`), a dataset (table `*`) or a project (dataset `*` too)."""

    project: str
    dataset: str = "*"
    table: str = "*"

    def __str__(self) -> str:
        return f"{self.project}.{self.dataset}.{self.table}"

    @classmethod
    def parse(cls, name: str, default_project: str | None = None) -> TableRef:
        project, dataset, table = split_name(name)
        project = project or default_project
        if not project:
            raise InputError(f"{name!r} names no project. Write project.dataset.table.")
        return cls(project, dataset, table)

    def covers(self, other: TableRef) -> bool:
        """Whether `other` is this table, or lies in this dataset or project."""
        return all(mine in ("*", theirs) for mine, theirs in zip(self, other, strict=True))

    @property
    def console_url(self) -> str:
        """The page in the BigQuery console. A family links to its dataset."""
        query = {"project": self.project}
        if self.dataset != "*":
            query |= {"p": self.project, "d": self.dataset, "page": "dataset"}
            if self.table != "*" and not is_family(self.table):
                query |= {"t": self.table, "page": "table"}
        return f"https://console.cloud.google.com/bigquery?{urlencode(query, quote_via=quote)}"


def is_under(ref: TableRef, wildcard: TableRef) -> bool:
    """Whether a query on the wildcard reads it. `events_2026*` reads shards of `events_*`."""
    name, prefix = ref.table, wildcard.table.removesuffix("*")
    if ref[:2] != wildcard[:2] or name.startswith(prefix):
        return ref[:2] == wildcard[:2]
    return is_family(name) and bool(re.fullmatch(rf"{re.escape(stem_of(name))}\d[\dT_-]*", prefix))


def split_name(name: str) -> tuple[str | None, str, str]:
    """Split `[project.]dataset.table` from the right: `example.com:shop` is one project."""
    rest, _, table = name.strip().strip("`").rpartition(".")
    cut = max(rest.rfind("."), rest.rfind(":"))  # the bq tool writes project:dataset.table
    project, dataset = (rest[:cut], rest[cut + 1 :]) if cut >= 0 else (None, rest)
    if not dataset or not table or project == "":
        raise InputError(
            f"{name!r} is not [project.]dataset.table. For a whole dataset, write 'dataset.*'."
        )
    return project, dataset, table


PROJECT_ID = re.compile(r"(?:[a-z0-9][a-z0-9.-]*:)?[A-Za-z0-9][A-Za-z0-9_-]*")
DATASET_ID = re.compile(r"[A-Za-z0-9_]{1,1024}")
