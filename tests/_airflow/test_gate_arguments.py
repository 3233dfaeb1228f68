"""What a gate's own arguments demand, and which of them are refused."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pendulum
import pytest
from airflow.providers.common.compat import sdk

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.operators import BigQueryFreshnessCheckOperator as Fresh
from airflow_bqmeta.operators import BigQueryGrowthCheckOperator as Growth
from airflow_bqmeta.operators import BigQueryLoadCheckOperator as Load
from airflow_bqmeta.operators import BigQuerySchemaCheckOperator as Schema
from airflow_bqmeta.sensors import BigQueryFreshnessSensor as Wait
from tests.builders import LONG_AGO

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
pytestmark = pytest.mark.usefixtures("connect")


def ago(span):
    return datetime.now(UTC) - span


def error_of(kind, *rules, **arguments):
    """The task's error, or "" when it passes."""
    task = kind(task_id="t", **({"config": {"rules": rules}} if rules else {}), **arguments)
    try:
        task.execute({"ti": SimpleNamespace(xcom_push=lambda **_: None)})
    except (sdk.AirflowException, sdk.AirflowFailException) as error:
        return str(error)
    return ""


@pytest.fixture
def old(scene):
    scene.table("p.d.old", 1000, ago(40 * DAY), LONG_AGO)
    scene.table("p.d.new", 1000, ago(HOUR), LONG_AGO)


@pytest.mark.parametrize("warn", [{"severity": "warn"}, {"freshness": {"severity": "warn"}}])
def test_its_own_demand_is_an_error_whatever_the_policy_says(old, warn):
    rule = {"tables": "*", **warn}
    assert "d.old" in error_of(Fresh, rule, tables="d.*", max_age="6h")
    assert "d.old" in error_of(Growth, rule, tables="d.old", since=ago(DAY))
    assert not error_of(Fresh, rule, tables="d.*", max_age="6h", severity="warn")
    assert not error_of(Fresh, rule, {"tables": "*", "freshness": {"max_age": "6h"}}, tables="d.*")


@pytest.mark.parametrize("demand", [{"max_age": "6h"}, {"since": ago(DAY)}])
def test_off_spares_only_what_a_pattern_took_in(old, demand):
    rule = {"tables": "d.old", "freshness": "off"}
    assert not error_of(Fresh, rule, tables="d.*", **demand)
    assert "p.d.old" in error_of(Fresh, rule, tables="d.old", **demand)


def test_with_nothing_to_judge_by_it_names_the_argument_to_add(old, sandbox):
    assert "or give `max_age` or `by`" in error_of(Fresh, tables="d.old")
    assert "or give `min_rows` or `since`" in error_of(Growth, tables="d.old")
    assert "no history" in error_of(Fresh, tables="d.old", min_rows=1)
    assert "no history" in error_of(Schema, tables="d.new", since=ago(DAY))
    assert not error_of(Growth, tables="d.old", min_rows=1000)
    assert "has 1,000 rows; `min_rows` is 1,001" in error_of(Growth, tables="d.old", min_rows=1001)
    assert not error_of(Fresh, tables="d.new", max_age="6h", require_change=True)
    sandbox.deny("p", right="bigquery.jobs.create")
    error = error_of(Fresh, tables="d.new", max_age="6h", require_change=True)
    assert "`require_change=False`" in error


def test_a_history_that_is_only_too_short_passes(old, cli):
    cli("snapshot")
    assert not error_of(Fresh, tables="d.*") and not error_of(Growth, tables="d.*")


def test_with_no_permission_but_to_metadata_the_log_says_what_it_cannot_see(
    old, cli, sandbox, monkeypatch
):
    cli("snapshot", now=ago(DAY))
    sandbox.deny("p", right="bigquery.jobs.create")
    lines = []
    monkeypatch.setattr(
        Fresh, "log", SimpleNamespace(info=lambda _, text: lines.append(text), warning=print)
    )
    assert not error_of(Fresh, tables="d.n*", max_age="6h")
    assert "cannot see that a table under a pattern was dropped or emptied" in lines[0]


def test_a_history_that_is_down_is_not_taken_for_none(old, cli, sandbox):
    cli("snapshot")
    sandbox.inject(503, match="bqmeta", times=None)
    assert "could not be read" in error_of(Fresh, tables="d.n*", max_age="6h")


def test_an_empty_table_with_no_history_fails_only_where_it_is_named(scene):
    scene.table("p.d.t", 0, ago(HOUR), LONG_AGO)
    assert "is empty; if that is right, give `min_rows=0`" in error_of(
        Fresh, tables="d.t", max_age="6h"
    )
    assert not error_of(Fresh, tables="d.t", max_age="6h", min_rows=0)
    assert not error_of(Fresh, tables="d.*", max_age="6h")
    assert not Wait(task_id="t", tables="d.t", max_age="6h").poke({})
    assert Wait(task_id="t", tables="d.t", max_age="6h", min_rows=0).poke({})


def test_a_schema_gate_fails_on_what_the_policy_only_warns_of(scene, cli):
    scene.table("p.d.t", 5, ago(DAY), LONG_AGO, schema={"id": "INT64"})
    cli("snapshot", now=ago(DAY))
    scene.table("p.d.t", 5, ago(HOUR), schema={"id": "INT64", "more": "STRING"})
    assert not error_of(Schema, tables="d.t")
    assert "column more was added" in error_of(Schema, tables="d.t", added=True)
    scene.table("p.d.t", 5, ago(HOUR / 2), schema={"id": "STRING"})
    for _ in ("before it is recorded", "and after"):
        rule = {"tables": "*", "severity": "warn"}
        assert "STRING" in error_of(Schema, rule, tables="d.t")
        cli("snapshot")


def zone_where_it_is(hour):
    return f"Etc/GMT{(datetime.now(UTC).hour - hour + 12) % 24 - 12:+}"


def test_the_zone_is_the_arguments_else_the_policys_else_the_dags(scene):
    night, noon = zone_where_it_is(2), zone_where_it_is(20)
    scene.table("p.d.t", 5, ago(16 * HOUR), LONG_AGO)

    def passes(dag_zone, **arguments):
        dag = sdk.DAG("d", start_date=pendulum.datetime(2026, 1, 1, tz=dag_zone), schedule=None)
        return Wait(task_id="t", tables="d.t", dag=dag, **arguments).poke({})

    assert (passes(night), passes(noon)) == (False, True)
    assert not passes(pendulum.FixedTimezone(int(ZoneInfo(night).utcoffset(None).total_seconds())))
    assert passes(night, config={"timezone": noon})
    assert not passes(noon, config={"timezone": noon}, timezone=night)


@pytest.mark.parametrize(
    ("kind", "arguments", "words"),
    [
        (Fresh, {"after": "22:00"}, "after: it applies only with `by`"),
        (Wait, {"after": "22:00"}, "after: it applies only with `by`"),
        (Wait, {"after": "22:00", "by": "06:00", "since": "2026-06-01"}, "after: `since` says"),
        (Fresh, {"shard": "yesterday"}, "shard: 'd.t' is one table"),
        (Wait, {"shard": "{{ params.days }}"}, "shard: 'd.t' is one table"),
        (Fresh, {"max_age": "6h", "sensitivity": "low"}, "sensitivity: it tunes"),
        (Growth, {"method": "band", "sensitivity": "low"}, "sensitivity: it tunes"),
        (Growth, {"method": "learned", "margin": 0.2}, "margin: it applies only with"),
        (Fresh, {"min_rows": -1}, "min_rows: -1 is not allowed"),
        (Load, {"trocco_id": 7}, "Give `trocco_conn_id` too"),
        (Load, {"trocco_id": 7, "job_id": "j", "trocco_conn_id": "c"}, "Give only one"),
    ],
)
def test_an_argument_that_cannot_apply_is_refused_when_the_dag_is_parsed(kind, arguments, words):
    with pytest.raises(InputError, match=words):
        kind(task_id="t", tables="d.t", **arguments)


def test_or_else_when_the_task_runs(old, tmp_path):
    (config := tmp_path / "policy.yaml").write_text(
        'projects: [p]\nrules: [{tables: d.new, freshness: {by: "06:00"}}]'
    )
    assert "after: it applies only" in error_of(Fresh, config=config, tables="d.old", after="22:00")
    assert "after:" not in error_of(Fresh, config=config, tables="d.new", after="22:00")
    assert "none of these tables is a shard family" in error_of(Fresh, tables="d.*", shard="today")
