"""A month of a warehouse that many tools write to, under the default policy.

python benchmarks/other_tools.py [--seed 1] [--days 31]

Snapshots are hourly. The healthy month must give no error. In a second month, one fault is planted
in a real table beside each tool's own, and each must be caught.
"""

import argparse
import random
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from airflow_bqmeta.checks.replay import replay
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.snapshots import SnapshotSet, TableState, fold
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.plan import Plan

START = datetime(2026, 4, 13, tzinfo=UTC)  # a Monday
FAULT_DAYS_BEFORE_END = 4


def at(day: float, hour: float = 0) -> datetime:
    return START + timedelta(days=day, hours=hour)


class Month:
    """Writes and drops of `dataset.table`, in any order, and the snapshots that see them."""

    def __init__(self, days: int, seed: int = 1) -> None:
        self.days, self.rng = days, random.Random(seed)
        self._events: list[tuple[datetime, str, int | None]] = []

    def write(self, name: str, when: datetime, rows: int) -> None:
        self._events.append((when, name, rows))

    def drop(self, name: str, when: datetime) -> None:
        self._events.append((when, name, None))

    def load(self, usual: int = 10_000) -> int:
        return round(usual * self.rng.uniform(0.97, 1.03))

    def hex(self) -> str:
        return f"{self.rng.getrandbits(128):032x}"

    def uuid(self) -> str:
        return str(uuid.UUID(self.hex())).replace("-", "_")

    def daily(self, name: str, days: range | None = None, rows: int = 1_000_000) -> int:
        """A table that gains a load at about 04:00. Gives its last count."""
        for day in days or range(-1, self.days):
            rows += self.load()
            self.write(name, at(day, 4 + self.rng.random() / 4), rows)
        return rows

    def snapshots(self, every_hours: int = 1) -> Iterator[SnapshotSet]:
        events = sorted(self._events, key=lambda event: event[0], reverse=True)
        datasets: dict[str, dict[str, TableState]] = {}
        for hour in range(0, 24 * self.days, every_hours):
            now = at(0, hour + 0.5)
            while events and events[-1][0] <= now:
                when, name, rows = events.pop()
                dataset, table = name.split(".")
                before = datasets.setdefault(dataset, {}).pop(table, None)
                if rows is not None:
                    created = before.created if before else when
                    datasets[dataset][table] = TableState(table, created, when, rows, rows * 100)
            yield SnapshotSet(
                now, [fold("p", d, own.values()) for d, own in datasets.items() if own]
            )

    def problems(self, every_hours: int = 1, **keys: object) -> list[Finding]:
        result = RunResult(at(self.days))
        policy = read_policy({"projects": ["p"], **keys})
        replay(self.snapshots(every_hours), Plan(policy), result)
        return result.findings


def left_behind(month: Month, name: Callable[[], str], kept_days: float = 6) -> None:
    """A load buffer for each night. Most go within minutes, and some only when they are swept."""
    for day in range(-1, month.days):
        own = name()
        month.write(own, at(day, 3.4), month.load())
        month.drop(own, at(day + kept_days) if month.rng.random() < 0.4 else at(day, 4))


def by_chance(month: Month, name: str, most_rows: int) -> None:
    """It is made anew each night for three weeks, with any number of rows, and then left."""
    for day in range(-1, 21):
        month.write(name, at(day, 4.3), month.rng.choice((0, 0, month.rng.randrange(most_rows))))


def stops(month: Month, name: str) -> None:
    """It is written like a real table for three weeks, and is dropped some days after."""
    month.daily(name, range(-1, 21))
    month.drop(name, at(25))


def dbt(month: Month) -> None:
    left_behind(month, lambda: f"dbt.orders__dbt_tmp{month.rng.randrange(10**11, 10**12)}", 4)
    by_chance(month, "dbt_dbt_test__audit.unique_orders_id", 5_000)
    for number in range(5):
        name = f"dbt_cloud_pr_4411_{number}.orders"
        month.daily(name, range(5 * number, 5 * number + 5))
        month.drop(name, at(5 * number + 5, 15))


def dataform(month: Month) -> None:
    stops(month, "dataform_assertions.orders_has_rows")
    left_behind(month, lambda: f"dataform.orders_df_temp_{month.hex()[:10]}_empty")


def sqlmesh(month: Month) -> None:
    rows, name = 1_000_000, "sqlmesh__mart.mart__items__{}".format
    for first, last, fingerprint in ((-1, 11, 3175520981), (11, 20, 884213067), (20, 99, 41295006)):
        rows = month.daily(name(fingerprint), range(first, min(last, month.days)), rows)
        month.drop(name(fingerprint), at(last + 7))
    for trial in (name(1902837465), f"{name(2564738291)}__dev"):
        month.write(trial, at(14, 15), 5_000)
        month.drop(trial, at(21, 15))
    stops(month, "sqlmesh._intervals")


def airbyte(month: Month) -> None:
    letters = "abcdefghijklmnopqrstuvwxyz"
    left_behind(
        month, lambda: f"airbyte._airbyte_tmp_{''.join(month.rng.sample(letters, 3))}_orders"
    )
    left_behind(month, lambda: f"airbyte_internal.airbyteorders{month.hex()}")


def fivetran(month: Month) -> None:
    left_behind(month, lambda: f"fivetran_calm_river_staging.orders_{month.uuid()}")
    stops(month, "fivetran.fivetran_audit")


def stitch(month: Month) -> None:
    month.daily("stitch._sdc_rejected", range(-1, 21))


def singer(month: Month) -> None:
    left_behind(month, lambda: f"singer.t_orders_{month.hex()}")


def dlt(month: Month) -> None:
    month.write("dlt_staging._dlt_version", at(-9), 1)
    month.daily("dlt._dlt_loads", rows=10)
    for day in range(-1, month.days):
        month.write("dlt_staging.orders", at(day, 3.4), month.load())
        month.write("dlt_staging.orders", at(day, month.rng.uniform(3.42, 3.6)), 0)


def embulk(month: Month) -> None:
    left_behind(month, lambda: f"embulk.LOAD_TEMP_{month.uuid()}_orders")


def beam(month: Month) -> None:
    left_behind(month, lambda: f"beam.beam_bq_job_LOAD_orders_LOAD_STEP_1_{month.hex()}_pane0")
    left_behind(month, lambda: f"beam_temp_dataset_{month.hex()}.beam_temp_table_{month.hex()}")
    month.daily("beam.orders_error_records", range(-1, 21))


def kafka_connect(month: Month) -> None:
    left_behind(month, lambda: f"kafka_connect.orders_tmp_0_{month.uuid()}_1776038400000")


def datastream(month: Month) -> None:
    """Its Dataflow template keeps a log of changes for each table, which is watched."""
    month.daily("datastream.orders_log")


def spark(month: Month) -> None:
    left_behind(month, lambda: f"spark._bqc_{month.hex()}")
    left_behind(month, lambda: f"spark.orders{month.rng.randrange(10**14, 10**15)}", 1)


def looker(month: Month) -> None:
    for day in range(-1, month.days, 4):
        name = f"looker.LR_CMQSD{1776038400000 + day}_orders"
        month.write(name, at(day, 5), month.load())
        month.drop(name, at(day + 4, 6))
    stops(month, "looker.connection_reg_r3")


def dated(month: Month, name: str, hours: int, kept: int, days: int) -> None:
    """One table for each period, which is filled by a write each hour or each day."""
    held: dict[str, int] = {}
    for hour in range(-24 * 14, 24 * days, min(hours, 24)):
        when = at(0, hour + (0.9 if hours == 1 else 4))
        own = f"{when:{name}}"
        held[own] = held.get(own, 0) + month.load()
        month.write(own, when, held[own])
        if len(held) > kept:
            month.drop(oldest := next(iter(held)), when)
            del held[oldest]


TOOLS = (
    *(dbt, dataform, sqlmesh, airbyte, fivetran, stitch, singer, dlt, embulk, beam),
    *(kafka_connect, datastream, spark, looker),
)
FAMILIES = {
    "fluentd.access_YYYY_MM_DD": ("fluentd.access_%Y_%m_%d", 24, 14),
    "logstash.app_YYYY_MM_DDTHH_00": ("logstash.app_%Y_%m_%dT%H_00", 1, 72),
    "monthly.web_YYYYMM": ("monthly.web_%Y%m", 24 * 30, 12),
}
# Real tables whose names look like those of working tables, or like dates.
LOOK_ALIKES = ("staging.orders", "mart_staging.stg_orders", "fx.tmp_rates", "crm.customer_202401")
FAULTS = ("stops", "is dropped", "is emptied", "is doubled", "has a short load")


def warehouse(days: int, seed: int, *, with_faults: bool) -> tuple[Month, dict[str, str]]:
    month, planted = Month(days, seed), {}
    fault_day = days - FAULT_DAYS_BEFORE_END if with_faults else days
    for tool in TOOLS:
        tool(month)
    for family, habits in FAMILIES.items():
        dated(month, *habits, fault_day)
        planted[family] = "stops"
    real = [*(f"{tool.__name__}.orders" for tool in TOOLS), *LOOK_ALIKES]
    for number, name in enumerate(real):
        rows = month.daily(name, range(-1, fault_day))
        planted[name] = fault = FAULTS[(number + seed) % len(FAULTS)]
        after = {"is emptied": 0, "is doubled": 2 * rows, "has a short load": rows + 2_000}
        if fault in after:
            month.write(name, at(fault_day, 4), after[fault])
            month.daily(name, range(fault_day + 1, days + 2), after[fault])
        elif fault == "is dropped":
            month.drop(name, at(fault_day, 4))
    return month, planted if with_faults else {}


def score(days: int, seed: int, every_hours: int = 1) -> tuple[list[Finding], dict[str, bool]]:
    """The healthy month's problems, and for each planted fault whether it was an error in a day."""
    healthy = warehouse(days, seed, with_faults=False)[0].problems(every_hours)
    month, planted = warehouse(days, seed, with_faults=True)
    began = at(days - FAULT_DAYS_BEFORE_END)
    errors = (f for f in month.problems(every_hours) if f.severity == "error")
    told = {f.ref for f in errors if began <= f.at < began + timedelta(days=1)}
    return healthy, {
        f"{name} {fault}": any(ref.covers(TableRef.parse(name, "p")) for ref in told)
        for name, fault in planted.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=31)
    arguments = parser.parse_args()
    healthy, caught = score(arguments.days, arguments.seed)
    for severity in ("error", "warn"):
        first = {f.table: f for f in reversed(healthy) if f.severity == severity}
        print(f"Healthy tables with a finding of severity {severity}: {len(first)}")
        for finding in first.values():
            print(f"  {finding.at:%d %b %H:%M} {finding.table}: {finding.message}")
    print(
        f"Planted faults that were an error within a day: {sum(caught.values())} of {len(caught)}"
    )
    for fault in (fault for fault, was_caught in caught.items() if not was_caught):
        print(f"  Missed: {fault}")


if __name__ == "__main__":
    main()
