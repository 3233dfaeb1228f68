"""What is kept of a manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from airflow_bqmeta.model.names import TableRef


class Exposure(NamedTuple):
    name: str
    url: str | None
    reads: Sequence[TableRef]


@dataclass(frozen=True)
class Manifest:
    """Another process is given only the first two."""

    path: str
    rules: list[dict[str, Any]]  # as a policy would write them
    inputs: Mapping[TableRef, Sequence[TableRef]] = field(default_factory=dict)  # of each model
    exposures: Sequence[Exposure] = ()
    limited: Sequence[TableRef] = ()  # the sources that have a limit
    by_column: Sequence[TableRef] = ()  # those of them that dbt judges by a column or a filter
