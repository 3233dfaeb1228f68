"""What a tblmonit file says."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, time, timedelta
from typing import NamedTuple

from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.regexes import Regex
from airflow_bqmeta.policy.settings import FreshnessSettings

# Each `DateForShards`, with the value of our `shard` key that means the same.
SHARDS = {"TODAY": "today", "ONE_DAY_AGO": "yesterday", "FIRST_DAY_OF_THE_MONTH": "month_start"}
_RULES = {
    word: FreshnessSettings.model_validate({"shard": shard}) for word, shard in SHARDS.items()
}


class Thresholds(NamedTuple):
    date_for_shards: str = ""  # a key of SHARDS, or empty for a plain table
    by: time | None = None
    max_age: timedelta | None = None


class ListedTable(NamedTuple):
    """A `TableConfig`, in its dataset. For shards, `ref.table` is their prefix."""

    ref: TableRef
    limits: Thresholds

    def table_on(self, today: date) -> TableRef:
        if not self.limits.date_for_shards:
            return self.ref
        day = _RULES[self.limits.date_for_shards].shard_for(today)
        return self.ref._replace(table=f"{self.ref.table}{day:%Y%m%d}")


class TablePattern(NamedTuple):
    regex: Regex
    limits: Thresholds


@dataclass(frozen=True)
class Dataset:
    """A `Dataset` or, with a regex, a `FlexDataset`."""

    project: str
    id: str
    tables: tuple[tuple[str, Thresholds], ...]
    regex: Regex | None = None
    patterns: tuple[TablePattern, ...] = ()

    def takes(self, project: str, dataset: str) -> bool:
        return project == self.project and (
            self.regex.matches(dataset, whole=False) if self.regex else dataset == self.id
        )

    def entries_in(self, dataset: str) -> Iterator[ListedTable]:
        for table, limits in self.tables:
            yield ListedTable(TableRef(self.project, dataset, table), limits)


@dataclass(frozen=True)
class TableList:
    """One file, of either kind, in the order in which tblmonit goes through it."""

    filename: str
    datasets: tuple[Dataset, ...]
    warnings: tuple[str, ...] = ()

    @property
    def projects(self) -> list[str]:
        return list(dict.fromkeys(dataset.project for dataset in self.datasets))
