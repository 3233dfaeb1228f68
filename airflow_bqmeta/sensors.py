"""Sensors that hold a DAG back until this period's load has arrived.

They take the operators' common arguments (`config`, `projects`, `gcp_conn_id`, ...), those of any
sensor (`mode`, `poke_interval`, `timeout`, `soft_fail`, ...), and these:

:param tables: A `[project.]dataset.table` pattern, or a list.
:param match: `all` waits for every table, and is the default. With `any`, one is enough.
:param settle: Also wait until none of the tables has been written for this long, such as `10m`.
:param since: Wait for a write at or after this time. By default, for today's.
:param partition: Wait for rows in this period, such as `{{ ds }}` or `yesterday`.
:param by: Give up at this time of day.
:param after, days, shard: As under `freshness` in a rule.
:param deferrable: Wait in the triggerer, and free the worker.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from airflow_bqmeta._airflow.sensor import MetadataSensor
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.policy.arguments import Arguments, is_template
from airflow_bqmeta.triggers import _SensorTrigger

__all__ = ["BigQueryFreshnessSensor", "BigQueryGrowthSensor"]


class BigQueryFreshnessSensor(MetadataSensor):
    """Wait until each table has been written in the current period.

    :param max_age: The write must be younger than this. Alone, it replaces the period.
    :param require_change: True demands that rows or bytes moved; False takes any edit as a write.
    :param min_rows: Each table must have at least this many rows. 0 lets an empty table pass.
    """

    template_fields: Sequence[str] = (
        *MetadataSensor.template_fields,
        "max_age",
        "require_change",
        "min_rows",
    )
    _trigger_class = _SensorTrigger
    ui_color = "#e6f4ea"

    def __init__(
        self,
        *,
        max_age: str | timedelta | None = None,
        require_change: bool | str | None = None,
        min_rows: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_age = max_age
        self.require_change = require_change
        self.min_rows = min_rows
        self._check_arguments()

    def _arguments(self) -> Arguments:
        arguments = super()._arguments()
        own = {"max_age": self.max_age, "require_change": self.require_change}
        return replace(arguments, limits={**arguments.limits, **own}, min_rows=self.min_rows)

    def _age_is_enough(self) -> bool:
        return self.max_age is not None and self.by is None and self.after is None


class BigQueryGrowthSensor(MetadataSensor):
    """Wait until each table has more rows than it had when the current period began.

    :param min_rows: How many more rows to wait for.
    """

    template_fields: Sequence[str] = (*MetadataSensor.template_fields, "min_rows")
    _trigger_class = _SensorTrigger
    ui_color = "#fef7e0"

    def __init__(self, *, min_rows: int | str = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.min_rows = min_rows
        self._check_arguments()
        try:
            _ = is_template(min_rows) or self._min_rows()
        except InputError as error:
            raise InputError(f"{self._place}: {error}") from None

    def _min_rows(self) -> int:
        text = str(self.min_rows).strip()
        if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
            raise InputError(f"min_rows: {self.min_rows!r} is not allowed. Give 1 or more.")
        if int(text) > 1:
            match = None if is_template(self.match) else self.match
            replace(self._arguments(), min_rows=text, match=match).matches_any()
        return int(text)
