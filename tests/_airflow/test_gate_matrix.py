"""Each kind of gate, crossed with each bad state. None may pass, and sound data always does."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow.providers.common.compat import sdk

from airflow_bqmeta import operators, sensors
from airflow_bqmeta.app.checking import record_snapshot
from airflow_bqmeta.app.history_files import import_history
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.files.export import write_csv
from tests.builders import LONG_AGO, policy, snapshot, table

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
DAYS = 12
SCHEMA = {"id": "INT64", "note": "STRING"}


class Warehouse:
    """`d.t`, `d.other` and the family `e.log_*`, each loaded daily, an hour ago."""

    def __init__(self, scene, sandbox, folder):
        self.scene, self.sandbox, self.folder = scene, sandbox, folder
        self.now = datetime.now(UTC)

    def states(self, back):
        at = self.now - back * DAY - HOUR
        shards = (
            table(f"e.log_{self.now - (b + 1) * DAY:%Y%m%d}", made, 1000, made)
            for b in range(back, DAYS + 1)
            if (made := self.now - b * DAY - HOUR)
        )
        return [table(name, at, 1000 * (400 - back)) for name in ("d.t", "d.other")] + [*shards]

    def show(self, back):
        for s in self.states(back):
            self.scene.table(f"p.{s.table_id}", s.rows, s.modified, s.created, schema=SCHEMA)

    def record_until(self, back):
        earlier = range(DAYS, back, -1)
        snapshots = [snapshot(self.now - b * DAY, *self.states(b)) for b in earlier]
        with (file := self.folder / "history.csv").open("w") as out:
            write_csv(snapshots, policy().calendar, out)
        import_history(Session(policy()), str(file), CsvOptions())
        self.show(back)
        record_snapshot(Session(policy(), now=self.now - back * DAY))


def sound(w):
    w.record_until(1)
    w.show(0)


def gone(w):
    sound(w)
    w.scene.drop("p.d.t")
    for state in w.states(0)[2:]:
        w.scene.drop(f"p.{state.table_id}")


def emptied(w):
    sound(w)
    for state in w.states(0)[0:3:2]:
        w.scene.table(f"p.{state.table_id}", 0, w.now - HOUR / 2)


def stale(w):
    w.record_until(2)


def touched(w):
    stale(w)
    for state in w.states(2):
        w.scene.edit(f"p.{state.table_id}", w.now - HOUR)


def touched_with_no_history(w):
    w.show(2)
    for state in w.states(2):
        w.scene.edit(f"p.{state.table_id}", w.now - HOUR)


def denied(w):
    sound(w)
    w.sandbox.deny("p", "d")
    w.sandbox.deny("p", "e")


def missing_shard(w):
    sound(w)
    w.scene.drop(f"p.{w.states(0)[2].table_id}")
    w.scene.table(f"p.{w.states(0)[3].table_id}", 1001, w.now - HOUR)


def no_history(w):
    w.show(0)


def history_denied(w):
    sound(w)
    w.sandbox.deny("p", "bqmeta")


def dropped_column(w):
    sound(w)
    w.scene.table("p.d.t", 400_000, w.now - HOUR, LONG_AGO, schema={"id": "INT64"})


@pytest.fixture
def passes(connect, cli):
    def run(kind, arguments):
        if kind == "cli":
            rule = arguments.get("rule")
            cli.policy(*([{"tables": arguments["tables"], "freshness": rule}] if rule else []))
            return cli("check", "--tables", arguments["tables"]).exit_code == 0
        if "since" in arguments:
            arguments = {**arguments, "since": datetime.now(UTC) - arguments["since"]}
        task = (getattr(operators, kind, None) or getattr(sensors, kind))(task_id="t", **arguments)
        try:
            if hasattr(task, "poke"):  # every mode of a sensor is decided by `poke`
                return task.poke({})
            task.execute({"ti": type("Task", (), {"xcom_push": lambda *_, **__: None})()})
        except (sdk.AirflowException, sdk.AirflowFailException):
            return False
        return True

    return run


FRESH, GROWTH = "BigQueryFreshnessCheckOperator", "BigQueryGrowthCheckOperator"
WAIT, WAIT_ROWS = "BigQueryFreshnessSensor", "BigQueryGrowthSensor"
AGE, SINCE = {"max_age": "6h"}, {"since": 6 * HOUR}
BAD = {gone, emptied, stale, touched, touched_with_no_history, denied}
UNRECORDED = {no_history, history_denied}
# The gate, the states that must stop it, and the sound ones that it must pass.
GATES = {
    "operator": (FRESH, {"tables": "d.t", **AGE}, BAD, UNRECORDED),
    "operator on a pattern": (FRESH, {"tables": "d.*", **AGE}, BAD, UNRECORDED),
    "operator since": (FRESH, {"tables": "d.*", **SINCE}, BAD, UNRECORDED),
    "learned operator": (FRESH, {"tables": "d.*"}, BAD | UNRECORDED, set()),
    "shard operator": (FRESH, {"tables": "e.log_*", "shard": 1}, BAD | {missing_shard}, UNRECORDED),
    "growth": (GROWTH, {"tables": "d.t"}, BAD | UNRECORDED, set()),
    "growth since": (GROWTH, {"tables": "d.*", **SINCE}, BAD, UNRECORDED),
    "sensor": (WAIT, {"tables": "d.t", **AGE}, BAD, UNRECORDED),
    "sensor on a pattern": (WAIT, {"tables": "d.*", **AGE}, BAD, UNRECORDED),
    "shard sensor": (WAIT, {"tables": "e.log_*", "shard": 1}, BAD | {missing_shard}, UNRECORDED),
    "growth sensor": (WAIT_ROWS, {"tables": "d.*", **SINCE}, BAD | UNRECORDED, set()),
    "schema": (
        "BigQuerySchemaCheckOperator",
        {"tables": "d.*"},
        {gone, emptied, denied, dropped_column} | UNRECORDED,
        {stale},
    ),
    "command": ("cli", {"tables": "d.*", "rule": AGE}, BAD, UNRECORDED),
    "learned command": ("cli", {"tables": "d.t"}, BAD | UNRECORDED, set()),
}
STATES = [
    sound,
    *sorted(BAD | UNRECORDED | {missing_shard, dropped_column}, key=lambda s: s.__name__),
]


@pytest.mark.parametrize("state", STATES)
def test_no_bad_state_passes_and_sound_data_always_does(state, passes, scene, sandbox, tmp_path):
    state(Warehouse(scene, sandbox, tmp_path))
    expected = {
        name: state not in bad
        for name, (_, _, bad, good) in GATES.items()
        if state in {sound, *bad, *good}
    }
    assert {name: passes(*GATES[name][:2]) for name in expected} == expected


@pytest.mark.parametrize("state", [sound, stale, touched, no_history, dropped_column])
def test_a_gate_on_one_table_makes_few_requests(state, passes, scene, sandbox, tmp_path):
    state(Warehouse(scene, sandbox, tmp_path))
    requests = {}
    for name, (kind, arguments, *_) in GATES.items():
        if not name.startswith("shard"):
            sandbox.reset_counts()
            passes(kind, {**arguments, "tables": "d.t"})
            requests[name] = len(sandbox.requests)
    assert max(requests.values()) <= (6 if state is sound else 7), requests
