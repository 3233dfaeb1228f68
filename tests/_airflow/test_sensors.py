"""The sensors in real DAG runs, in each way of waiting, and the triggers on a real event loop."""

import asyncio
import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_bqmeta._airflow import compat, connections
from airflow_bqmeta._airflow.compat import KEEPS_ASSET_STATE
from airflow_bqmeta._airflow.waiting import Waiting
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.operators import BigQueryFreshnessCheckOperator, BigQueryGrowthCheckOperator
from airflow_bqmeta.sensors import BigQueryFreshnessSensor, BigQueryGrowthSensor
from airflow_bqmeta.triggers import BigQueryTableUpdatedTrigger
from tests.builders import LONG_AGO

STORED_TRIGGER = "system/promises/format_1/trigger.json"
DEFERRED = "deferrable=True"
MODES = [
    DEFERRED,
    pytest.param("mode='poke'", marks=pytest.mark.slow),
    pytest.param("mode='reschedule'", marks=pytest.mark.slow),
]


@pytest.fixture(autouse=True)
def stale(scene):
    scene.table("p.d.t", 1000, datetime.now(UTC) - timedelta(days=3), LONG_AGO)


@contextmanager
def between_looks(sandbox, *steps):
    """Take each step after two more looks at the table."""
    done = threading.Event()

    def looks():
        return sum(
            request.method_id.endswith("tables.get")
            for request in sandbox.requests
            if request.method_id
        )

    def take_steps():
        for step in steps:
            enough = looks() + 2
            while looks() < enough and not done.wait(0.01):
                pass
            step()

    thread = threading.Thread(target=take_steps)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def loading(scene, rows):
    return lambda: scene.table("p.d.t", rows, datetime.now(UTC), LONG_AGO)


@pytest.mark.parametrize("mode", MODES)
def test_it_waits_until_enough_rows_have_come(airflow, sandbox, scene, slack, mode):
    with between_looks(sandbox, loading(scene, 1060), loading(scene, 1100)):
        run = airflow.run(f"""
            BigQueryGrowthSensor(
                task_id="wait", tables="d.t", min_rows=100, poke_interval=0.1, timeout=120, {mode}
            )
        """)
    assert (run.states, slack.messages) == ({"wait": "success"}, [])
    assert "100 new rows" in str(run.xcom("wait", "evidence"))
    assert airflow.variables("bqmeta_wait_") == []


@pytest.mark.parametrize("mode", MODES)
def test_it_waits_for_its_own_partition_and_the_operators_judge_only_that(
    airflow, sandbox, scene, mode
):
    days = {f"202501{day:02}": 5000 for day in range(1, 31) if day != 15}

    def holding(rows):
        parts = days | {"20250115": rows} if rows else days
        now = datetime.now(UTC)
        return lambda: scene.table("p.d.pv", sum(parts.values()), now, LONG_AGO, partitions=parts)

    holding(0)()
    with between_looks(sandbox, holding(3), holding(40)):
        run = airflow.run(f"""
            day = dict(tables="d.pv", partition="{{{{ '2025-01-15' }}}}")
            BigQueryFreshnessSensor(
                task_id="wait", min_rows=10, poke_interval=0.1, timeout=120, {mode}, **day
            ) >> [
                BigQueryFreshnessCheckOperator(task_id="fresh", **day),
                BigQueryGrowthCheckOperator(task_id="short", **day),
                BigQueryGrowthCheckOperator(task_id="other", tables="d.pv$20250116"),
            ]
        """)
    passed = dict.fromkeys(("wait", "fresh", "other"), "success")
    assert run.states == passed | {"short": "failed"}
    assert "15 Jan 2025 has 40 rows" in run.xcom("short")["findings"][0]["message"]


@pytest.mark.parametrize("mode", MODES)
def test_it_waits_for_any_table_and_then_until_all_have_settled(airflow, scene, mode):
    written = datetime.now(UTC) + timedelta(seconds=3)
    scene.table("p.d.synced", 50, written, LONG_AGO)
    run = airflow.run(f"""
        any_table = dict(tables="d.*", max_age="1h", match="{{{{ 'any' }}}}")
        BigQueryFreshnessSensor(
            task_id="wait", settle="2s", poke_interval=0.3, timeout=120, {mode}, **any_table
        ) >> [
            BigQueryFreshnessCheckOperator(task_id="any", **any_table),
            BigQueryFreshnessCheckOperator(task_id="all", tables="d.*", max_age="1h"),
        ]
    """)
    assert run.states == {"wait": "success", "any": "success", "all": "failed"}
    failed_at = datetime.fromisoformat(run.xcom("all")["findings"][0]["at"])
    assert failed_at >= written + timedelta(seconds=1)


@pytest.mark.parametrize(
    ("task", "arguments", "fix"),
    [
        (BigQueryFreshnessSensor, {"match": "some"}, 'Give "all" or "any"'),
        (BigQueryFreshnessSensor, {"match": "any", "partition": "{{ ds }}"}, "second gate"),
        (BigQueryFreshnessSensor, {"settle": "soon"}, "settle: 'soon' is not a duration"),
        (BigQueryFreshnessSensor, {"settle": "2h", "max_age": "1h"}, "the shorter one"),
        (BigQueryGrowthSensor, {"match": "any", "min_rows": 50}, "second gate"),
        (BigQueryFreshnessCheckOperator, {"match": "any", "min_rows": 5}, "second gate"),
        (BigQueryFreshnessCheckOperator, {"settle": "10m"}, "Give it to a BigQueryFreshnessSensor"),
        (BigQueryGrowthCheckOperator, {"match": "any"}, "about lateness"),
    ],
)
def test_match_and_settle_are_refused_with_the_fix_when_parsed(task, arguments, fix):
    with pytest.raises(InputError, match=fix):
        task(task_id="t", tables="d.*", **arguments)


@pytest.mark.parametrize("mode", MODES)
def test_on_timeout_it_says_what_it_waited_for_and_is_not_retried(airflow, slack, mode):
    run = airflow.run(f"""
        wait = dict(tables="d.t", poke_interval=600, timeout=1, {mode})
        BigQueryFreshnessSensor(task_id="hard", **wait)
        BigQueryFreshnessSensor(task_id="soft", soft_fail=True, **wait)
    """)
    assert (run.states, run.tries["hard"]) == ({"hard": "failed", "soft": "skipped"}, 1)
    assert run.problems("hard") == run.problems("soft") == [("p.d.t", "freshness")]
    (text,) = map(slack.render, slack.messages)
    assert "p.d.t last written" in text and "waited since" in text


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_it_gives_up_at_once_when_the_deadline_has_passed(airflow, mode):
    run = airflow.run(f'BigQueryFreshnessSensor(task_id="t", tables="d.t", by="00:00", {mode})')
    assert (run.states, run.tries) == ({"t": "failed"}, {"t": 1})


@pytest.mark.parametrize("mode", MODES)
def test_a_denial_fails_even_with_soft_fail(airflow, sandbox, slack, mode):
    with between_looks(sandbox, lambda: sandbox.deny("p", "d")):
        run = airflow.run(f"""
            BigQueryFreshnessSensor(
                task_id="t", tables="d.t", poke_interval=0.1, timeout=120, soft_fail=True, {mode}
            )
        """)
    assert (run.states, run.tries) == ({"t": "failed"}, {"t": 2})
    assert "bigquery.tables.get" in slack.render(slack.messages[0])


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_silent_fail_waits_through_a_fault(airflow, sandbox, scene, mode):
    fault = [lambda: sandbox.deny("p", "d"), lambda: sandbox.allow("p", "d")]
    with between_looks(sandbox, *fault, loading(scene, 1001)):
        run = airflow.run(f"""
            BigQueryFreshnessSensor(
                task_id="t", tables="d.t", poke_interval=0.1, timeout=120, silent_fail=True, {mode}
            )
        """)
    assert (run.states, run.tries) == ({"t": "success"}, {"t": 1})


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_silent_fail_waits_through_a_fault_in_finding_the_history(airflow, sandbox, scene, mode):
    scene.table("q.d.t", 1)
    loading(scene, 1001)()
    sandbox.inject(500, match="/bqmeta/tables/snapshots", times=6)
    run = airflow.run(f"""
        BigQueryFreshnessSensor(
            task_id="t", tables=["p.d.t", "q.d.t"], poke_interval=0.1, silent_fail=True, {mode}
        )
    """)
    assert (run.states, run.tries) == ({"t": "success"}, {"t": 1})


@pytest.mark.slow
def test_an_ended_wait_is_remembered_though_later_runs_have_ended_theirs(airflow):
    run = airflow.run("""
        @task
        def remember(ti=None):
            from types import SimpleNamespace
            from airflow_bqmeta._airflow.task_memory import TaskMemory

            def memory(r):
                return TaskMemory(SimpleNamespace(dag_id="d", task_id="t", map_index=-1, run_id=r))

            for day in range(11):
                memory(str(day)).close({"started": day})
            return [memory(day).recall() for day in ("0", "1", "10")]
        remember()
    """)
    assert run.xcom("remember", "return_value") == [{}, {"started": 1}, {"started": 10}]


class Stored(dict):
    """Stands where Airflow keeps a task's XComs, or an asset's state."""

    start_date = datetime.now(UTC)

    def xcom_push(self, key, value):
        self[key] = value

    async def aget(self, key):
        return self.get(key)

    async def aset(self, key, value):
        self[key] = value


def deferred(kind=BigQueryFreshnessSensor, tables="p.d.t", **arguments):
    """The trigger of a deferred sensor, as the triggerer rebuilds it."""
    from airflow.providers.common.compat.sdk import TaskDeferred

    sensor = kind(task_id="t", tables=tables, deferrable=True, **arguments)
    with pytest.raises(TaskDeferred) as raised:
        sensor.execute({"ti": Stored()})
    trigger = raised.value.trigger
    return type(trigger)(**trigger.serialize()[1])


def test_the_trigger_impersonates_too_and_leaves_the_loop_free(
    connect, sandbox, scene, monkeypatch
):
    anonymous = connections.GoogleConnection("google_cloud_default", None).connect("p")
    chains, threads = [], set()

    def connect_anonymously(self, project):  # impersonating for real would need Google
        chains.append(list(self.impersonation_chain))
        threads.add(threading.current_thread())
        return anonymous

    monkeypatch.setattr(connections.GoogleConnection, "connect", connect_anonymously)
    trigger = deferred(impersonation_chain=("a", "b"), poke_interval=0.01)
    threads.clear()
    loading(scene, 1001)()

    assert first_event_of(trigger)
    assert chains == [["a", "b"], ["a", "b"]] and threading.current_thread() not in threads


def test_the_hook_is_given_the_impersonation_chain(connect, monkeypatch):
    from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook

    monkeypatch.setattr(BigQueryHook, "get_credentials", lambda self: None)
    assert connections.GoogleConnection(
        "google_cloud_default", ["a"]
    )._hook.impersonation_chain == ["a"]


@pytest.mark.parametrize(
    ("timeout", "said"), [(0, r"waited since .* p\.d\.t: last written"), (600, "Trigger failure")]
)
def test_when_the_trigger_gives_no_answer_it_takes_a_last_look(connect, scene, timeout, said):
    def resume():
        sensor = BigQueryFreshnessSensor(task_id="t", tables="p.d.t", timeout=timeout)
        sensor.resume_execution("__fail__", {"error": "Trigger failure"}, {"ti": Stored()})

    with pytest.raises(Exception, match=said):
        resume()
    loading(scene, 1001)()
    resume()


def watch(store, *steps, table="d.t", **options):
    """The events of one life of the trigger, which ends two looks after the last step."""
    made = BigQueryTableUpdatedTrigger(table, poke_interval=0.01, **options)
    trigger, events = BigQueryTableUpdatedTrigger(**made.serialize()[1]), []
    trigger.asset_state_store = store
    read, script = trigger._read, [s for step in steps for s in (None, step)] + [None] * 2

    def scripted_read():
        if not script:
            raise EOFError
        if step := script.pop(0):
            step()
        return read()

    async def listen():
        async for event in trigger.run():
            events.append(event.payload["tables"])

    trigger._read = scripted_read
    with pytest.raises(EOFError):
        asyncio.run(listen())
    return [{name: seen["rows"] for name, seen in event.items()} for event in events]


needs_asset_state = pytest.mark.skipif(not KEEPS_ASSET_STATE, reason="needs Airflow 3.3")


@needs_asset_state
def test_one_event_per_change_across_restarts_and_faults(connect, sandbox, scene):
    store = Stored()
    faults = [lambda: sandbox.deny("p", "d"), lambda: sandbox.allow("p", "d")]
    assert watch(store, loading(scene, 1001), *faults) == [{"p.d.t": 1001}]
    assert watch(store) == []
    loading(scene, 1002)()  # while the triggerer is down
    assert watch(store, lambda: scene.drop("p.d.t")) == [{"p.d.t": 1002}]


@needs_asset_state
def test_require_change_ignores_a_label_edit(connect, sandbox, scene):
    steps = loading(scene, 1000), loading(scene, 1001)
    assert watch(Stored(), *steps, require_change=True) == [{"p.d.t": 1001}]


@needs_asset_state
def test_a_family_fires_for_a_new_shard_and_not_for_an_old_or_dropped_one(connect, sandbox, scene):
    def shard(day, rows):
        return lambda: scene.table(f"p.d.log_202606{day}", rows, datetime.now(UTC))

    shard(10, 1)()
    steps = shard(11, 2), shard("09", 3), lambda: scene.drop("p.d.log_20260611")
    assert watch(Stored(), *steps, table="d.log_*") == [{"p.d.log_*": 2}]


@pytest.mark.skipif(KEEPS_ASSET_STATE, reason="this Airflow has it")
def test_an_older_airflow_is_told_what_to_use_instead():
    with pytest.raises(InputError, match=r"3\.3 or later.*BigQueryFreshnessSensor"):
        BigQueryTableUpdatedTrigger("d.t")


def test_a_trigger_that_format_1_stored_loads_and_counts_on_from_its_start(connect, sandbox, scene):
    stored = json.loads((Path(__file__).parents[1] / STORED_TRIGGER).read_text())
    module, _, name = stored["classpath"].rpartition(".")
    trigger = getattr(import_module(module), name)(**stored["kwargs"])
    loading(scene, 1100)()
    waiting = first_event_of(trigger)
    (finding,) = waiting.look().result.findings
    assert (finding.status, finding.observed["added_rows"]) == ("ok", 100)
    assert waiting.policy.timezone.key == "Asia/Tokyo"


@needs_asset_state
def test_the_trigger_fires_on_a_rebuild_with_the_same_rows_and_not_on_an_edit(connect, scene):
    def edit():
        scene.edit("p.d.t", datetime.now(UTC))

    assert watch(Stored(), edit) == []
    assert watch(Stored(), edit, loading(scene, 1000)) == [{"p.d.t": 1000}]
    assert watch(Stored(), edit, require_change=False) == [{"p.d.t": 1000}]


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_the_starting_count_outlasts_a_retry(airflow, sandbox, scene, mode):
    times = 1 + (mode == DEFERRED)  # the trigger meets it first, and then the worker
    fault = [lambda: sandbox.inject("denied", match="/tables/t", times=times), lambda: None]
    with between_looks(sandbox, loading(scene, 1500), *fault, loading(scene, 2000)):
        run = airflow.run(f"""
            BigQueryGrowthSensor(
                task_id="t", tables="d.t", min_rows=1000, poke_interval=0.1, timeout=30, {mode}
            )
        """)
    assert (run.states, run.tries) == ({"t": "success"}, {"t": 2})


def first_event_of(trigger):
    async def first_event():
        return await asyncio.wait_for(anext(trigger.run()), 60)

    return Waiting.from_text(asyncio.run(first_event()).payload["waiting"])


def test_the_trigger_wakes_the_sensor_to_show_progress_but_not_for_time_alone(
    connect, sandbox, scene
):
    scene.table("p.d.u", 10, datetime.now(UTC) - timedelta(days=3), LONG_AGO)
    trigger = deferred(tables="p.d.[tu]", poke_interval=0.01)
    looked = []
    with between_looks(sandbox, lambda: None, lambda: looked.append(loading(scene, 1001)())):
        waiting = first_event_of(trigger)
        assert looked
    assert [finding.table for finding in waiting.look().awaited] == ["p.d.u"]


def test_the_triggers_log_counts_the_rows_that_have_come(connect, scene):
    trigger, logged = deferred(BigQueryGrowthSensor, min_rows=1000, poke_interval=0.01), []
    trigger._log = SimpleNamespace(info=lambda text, *values: logged.append(text % values))
    loading(scene, 1999)()
    first_event_of(trigger)
    assert ["999 new rows of 1,000" in line for line in logged] == [True]


@pytest.mark.parametrize(("max_wait", "seconds"), [(None, 600), (90, 90)])
def test_a_backoff_waits_as_long_again_as_it_has_waited(connect, max_wait, seconds):
    sensor = BigQueryFreshnessSensor(
        task_id="t", tables="p.d.t", mode="reschedule", exponential_backoff=True, max_wait=max_wait
    )
    context = {"ti": Stored()}
    assert not sensor.poke(context)
    sensor._memo["times_out"] -= 600
    with pytest.raises(compat.exceptions().AirflowRescheduleException) as raised:
        sensor._pause(context)
    pause = raised.value.reschedule_date - datetime.now(UTC)
    assert pause.total_seconds() == pytest.approx(seconds, abs=30)


@pytest.mark.skipif(not KEEPS_ASSET_STATE, reason="needs Airflow 3.3")
def test_a_triggers_queue_is_passed_on_where_airflow_has_them():
    if compat.VERSION >= (3, 4):
        assert BigQueryTableUpdatedTrigger("d.t", queue="data").queue == "data"
    else:
        with pytest.raises(InputError, match=r"queue: .* 3\.4"):
            BigQueryTableUpdatedTrigger("d.t", queue="data")
