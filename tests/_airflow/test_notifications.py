"""The callbacks, and the Connections that they read."""

import asyncio
import logging
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from airflow_bqmeta._airflow import connections
from airflow_bqmeta._airflow.compat import AIRFLOW_3, VERSION
from airflow_bqmeta._airflow.sla.runs import Run, missed_sla
from airflow_bqmeta._sandbox.server import LoopbackServer
from airflow_bqmeta.destinations import courier, retries
from airflow_bqmeta.destinations.message import Message
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.notifications import SlackFailureNotifier, SlackSlaMissNotifier, sla_alert
from tests._demo.waiting import eventually

NOON, HOUR = datetime(2026, 6, 10, 12, tzinfo=UTC), timedelta(hours=1)
HELLO = Message("hello")


def test_a_webhook_is_read_from_each_form_of_connection(connect, slack):
    base, _, token = slack.webhook_url.partition("/services/")
    forms = [
        ("slackwebhook", {"password": f"{slack.webhook_url}\n"}),
        ("slack", {"password": slack.webhook_url}),
        ("slackwebhook", {"password": f"/{token}\n", "host": f"{base}/services/"}),
        ("http", {"password": token, "host": f"127.0.0.1:{slack.port}/services", "schema": "http"}),
    ]
    for conn_type, fields in forms:
        connect("hook", conn_type, **fields)
        connections.slack("hook").post(HELLO)
    assert [message.via for message in slack.messages] == ["webhook"] * len(forms)


def test_a_webhooks_token_alone_is_for_slacks_own_host_and_is_masked(connect, monkeypatch):
    masked = []
    monkeypatch.setattr(connections, "mask_secret", masked.append)
    connect("hook", "slackwebhook", password="T1/B2/c3")
    connections.slack("hook")
    assert masked == ["T1/B2/c3", "https://hooks.slack.com/services/T1/B2/c3", "/services/T1/B2/c3"]


@pytest.mark.parametrize("conn_type", ["slack", "generic"])
@pytest.mark.parametrize("key", ["base_url", "extra__slack__base_url"])
def test_a_bot_is_read_from_each_form_of_connection(connect, slack, conn_type, key):
    extra = {key: slack.api_url.rstrip("/"), "channel": "#data"}
    connect("bot", conn_type, password=f"{slack.token}\n", extra=extra)
    connections.slack("bot").post(HELLO)
    connections.slack("bot", "#ops").post(HELLO)
    assert [message.channel for message in slack.messages] == ["#data", "#ops"]


@pytest.fixture(params=["webhook", "bot"])
def with_extra(request, connect, slack):
    def read(**extra):
        if request.param == "webhook":
            connect("slack", "slackwebhook", password=slack.webhook_url, extra=extra)
        else:
            extra["base_url"] = slack.api_url
            connect("slack", "slack", password=slack.token, extra=extra)
        return connections.slack("slack", "#data")

    return read


class Proxy(LoopbackServer):
    """An HTTP proxy that leads to one stand-in."""

    def __init__(self, target):
        super().__init__()
        self.target, self.hosts = target, []

    def handle(self, request):
        url = urlsplit(request.path)  # a proxy is asked for the whole URL
        self.hosts.append(url.netloc)
        return self.target.handle(replace(request, path=url.path))


def test_a_connections_proxy_is_used(with_extra, slack, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Proxy(slack) as proxy:
        with_extra(proxy=proxy.url).post(HELLO)
    assert proxy.hosts == [f"127.0.0.1:{slack.port}"] and len(slack.messages) == 1


@pytest.mark.parametrize(("extra", "seconds"), [({}, 0.05), ({"timeout": "1"}, 1)])
def test_a_connections_timeout_replaces_ours(with_extra, slack, monkeypatch, extra, seconds):
    monkeypatch.setattr(retries, "REQUEST_SECONDS", 0.05)
    monkeypatch.setattr(retries, "FIRST_BACKOFF_SECONDS", 0)
    slack.inject(500, times=2)  # both are retried, so only the last attempt has to wait
    slack.inject("hang", times=None)
    with pytest.raises(ServiceError, match=f"no answer within {seconds}s"):
        with_extra(**extra).post(HELLO)


def test_a_hook_logs_no_secret(with_extra, slack, caplog):
    caplog.set_level(logging.DEBUG)
    slack.inject(429, times=None, retry_after=0)
    with pytest.raises(ServiceError, match="tried 3 times") as caught:
        with_extra().post(HELLO)
    said = f"{caught.value} {caplog.text}"
    assert caught.value.__context__ is None
    assert slack.url not in said and "sandbox-secret" not in said and slack.token not in said


@pytest.mark.parametrize("extra", [{"timeout": "soon"}, {"timeout": -1}, {"proxy": {"http": "x"}}])
def test_an_extra_that_cannot_work_says_why(with_extra, extra):
    with pytest.raises(InputError, match="'slack' has a `timeout` or `proxy` that cannot be used"):
        with_extra(**extra)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nope", None, None], "slack_conn_id: there is no Connection 'nope'"),
        (["empty", None, None], "'empty' has no password"),
        (["bot", None, None], "needs a channel"),
        (["spaced", "#data", None], "The Slack token holds a space"),
        (["ftp", None, None], "The Slack webhook URL is not a URL"),
        ([None, None, "empty"], "webhook_conn_id: the Connection 'empty' holds no URL"),
    ],
)
def test_a_connection_that_cannot_work_says_why(airflow, connect, arguments, said):
    connect("empty", "slackwebhook")
    connect("bot", "slack", password="xoxb-1")
    connect("spaced", "slack", password="xoxb-1 2")
    connect("ftp", "slackwebhook", password="ftp://127.0.0.1/hook")
    with pytest.raises(InputError, match=said):
        connections.destinations(*arguments, None)


def test_anyones_task_is_reported_by_a_bot_with_no_secret_and_no_ping(airflow, connect, slack):
    connect("slack", "slack", password=slack.token, extra={"base_url": slack.api_url})
    connect("db", "generic", password="hunter2-hunter2")
    run = airflow.run("""
        @task(retries=0, on_failure_callback=SlackFailureNotifier(slack_channel="#ops"))
        def theirs():
            from airflow.providers.common.compat.sdk import BaseHook
            raise ValueError("<!channel> {{ x }} " + BaseHook.get_connection("db").password)
        theirs()
    """)
    (message,) = slack.messages
    assert run.states == {"theirs": "failed"} and message.channel == "#ops"
    assert "ValueError" in slack.render(message) and "{{ x }}" in slack.render(message)
    assert "hunter2" not in str(message) and not slack.pings(message)


def test_a_value_in_the_error_of_anyones_job_is_masked(airflow, slack):
    airflow.run("""
        @task(retries=0, on_failure_callback=notifier)
        def theirs():
            from google.api_core.exceptions import BadRequest
            raise BadRequest("GET https://127.0.0.1/q?location=US: Bad int64 value: Ann Lee")
        theirs()
    """)
    (text,) = map(slack.render, slack.messages)
    assert "BadRequest: 400 Bad int64 value" in text and "Ann" not in text


@pytest.mark.slow
def test_a_dags_callback_names_its_failed_tasks(airflow, scene, slack):
    scene.table("p.d.t", 1, datetime.now(UTC) - 9 * HOUR)
    airflow.run(
        'BigQueryFreshnessCheckOperator(task_id="gate", max_age="1h", on_failure_callback=None)',
        dag_args="on_failure_callback=notifier",
    )
    (text,) = map(slack.render, slack.messages)
    assert "DAG dag_" in text
    if not AIRFLOW_3:  # there, dag.test() gives a DAG's callback no way to ask about its tasks
        assert "Failed tasks: gate" in text and "p.d.t last written" in text


@pytest.mark.slow
def test_a_fault_in_the_notifier_is_logged_and_hides_nothing(airflow, scene, slack, monkeypatch):
    logged = []

    class Log:
        def error(self, text, *values):
            logged.append(text % values)

    monkeypatch.setattr("airflow_bqmeta.notifications.SlackFailureNotifier.log", Log())
    scene.table("p.d.t", 1, datetime.now(UTC) - 9 * HOUR)
    slack.inject("channel_not_found", times=None)
    run = airflow.run('BigQueryFreshnessCheckOperator(task_id="t", max_age="1h")')
    assert (run.states, run.problems("t")) == ({"t": "failed"}, [("p.d.t", "freshness")])
    (line,) = logged
    assert "channel_not_found" in line and "sandbox-secret" not in line


@pytest.mark.parametrize(
    ("changes", "is_missed"),
    [
        ({}, True),
        ({"state": "queued"}, True),
        ({"queued": NOON + 5 * HOUR}, True),  # after an outage
        ({"state": "success", "ended": NOON + 2 * HOUR}, True),
        ({"kind": "manual", "due": NOON - 900 * HOUR}, True),
        ({"state": "success", "ended": NOON + HOUR}, False),
        ({"state": "failed", "ended": NOON}, False),
        ({"is_cleared": True, "queued": NOON + HOUR / 2}, True),
        ({"is_cleared": True, "queued": NOON + 2 * HOUR}, False),
        ({"kind": "backfill"}, False),
        ({"due": NOON - 25 * HOUR}, False),  # catching up
    ],
)
def test_which_late_runs_are_reported(changes, is_missed):
    run = Run("d", "r", "scheduled", "running", NOON, NOON, None)._replace(**changes)
    assert missed_sla(run, NOON + HOUR) == is_missed


@pytest.mark.skipif(VERSION < (3, 3), reason="the trigger and the deadlines of Airflow 3.3")
@pytest.mark.parametrize(
    ("kind", "state", "messages"),
    [("manual", "running", 1), ("backfill", "queued", 0), ("scheduled", "failed", 0)],
)
def test_a_missed_deadline_through_airflows_own_trigger(connect, slack, kind, state, messages):
    from airflow.triggers.callback import CallbackTrigger

    callback = sla_alert("1h")["deadline"].callback
    times = {"run_after": "2026-06-10T11:00:00Z", "queued_at": "2026-06-10T11:00:01Z"}
    run = {"dag_id": "marts", "dag_run_id": "r+1", "run_type": kind, "state": state, **times}
    context = {"dag_run": run, "deadline": {"deadline_time": NOON}}

    async def fire():
        trigger = CallbackTrigger(callback.path, {**callback.kwargs, "context": context})
        return [event.payload["state"] async for event in trigger.run()]

    assert asyncio.run(fire())[-1] == "success"
    assert len(slack.messages) == messages
    assert all("/dags/marts/runs/r%2B1" in str(message) for message in slack.messages)


class Airflow2Slas:
    """A daily DAG with an SLA of an hour, whose latest run was due two hours ago."""

    def __init__(self, airflow, dag_id, dag_args=""):
        self.today = datetime.now(UTC).replace(microsecond=0) - 2 * HOUR
        airflow.write(
            "late.py",
            f"""
            import datetime
            from airflow import DAG
            from airflow.decorators import task
            from airflow_bqmeta.notifications import sla_alert

            day, start = datetime.timedelta(days=1), datetime.datetime(2020, 1, 1)
            with DAG({dag_id!r}, schedule=day, start_date=start, **sla_alert("1h"), {dag_args}):
                task(task_id="a")(lambda: 1)() >> task(task_id="b")(lambda: 1)()
            """,
        )
        (self.dag,), self.folder = airflow.parse("late.py"), airflow.folder

    def add_run(self, days_ago, state, kind="scheduled", queued=None):
        from airflow.utils.session import create_session

        end = self.today - timedelta(days=days_ago)
        interval = end - timedelta(days=1), end
        run = self.dag.create_dagrun(
            state,
            end if kind == "manual" else interval[0],
            run_type=kind,
            external_trigger=kind == "manual",
            data_interval=interval,
            start_date=end,
        )
        with create_session() as session:
            run = session.merge(run)
            run.queued_at, run.end_date = queued or end, end if state == "success" else None
            for ti in run.get_task_instances(session=session):
                ti.state, ti.end_date = ("success", end) if state == "success" else (None, None)
        return run

    def check(self):
        from airflow.dag_processing.processor import DagFileProcessor

        for _ in range(2):
            DagFileProcessor.manage_slas(str(self.folder), self.dag.dag_id)


only_airflow_2 = pytest.mark.skipif(AIRFLOW_3, reason="SLAs")


@only_airflow_2
@pytest.mark.parametrize(
    ("kind", "state", "messages"),
    [("scheduled", "running", 1), ("backfill", "running", 0), ("scheduled", "failed", 0)],
)
def test_airflow_2s_own_sla_check_after_200_missed_days(airflow, slack, kind, state, messages):
    late = Airflow2Slas(airflow, f"late_{kind}_{state}")
    for days, run_state in [(200, "success"), (9, state), (0, state)]:
        run = late.add_run(days, run_state, kind, queued=late.today)
    late.check()
    assert len(slack.messages) == messages
    for text in map(slack.render, slack.messages):
        assert run.run_id in text and "Still unfinished: a, b" in text
        assert f"{late.today + HOUR:%H:%M}" in text


@only_airflow_2
@pytest.mark.parametrize("at_once", [1, 16])
def test_after_a_manual_run_each_late_run_gets_one_true_message(airflow, slack, at_once):
    late = Airflow2Slas(airflow, f"by_hand_{at_once}", f"max_active_runs={at_once}")
    late.add_run(3, "success")
    late.add_run(2.5, "success", "manual")  # Airflow now expects runs 1.5 and 0.5 days ago
    late.add_run(2, "success")
    hung = late.add_run(1, "running")
    late.check()
    (text,) = map(slack.render, slack.messages)
    assert hung.run_id in text and f"{late.today + HOUR:%H:%M}" in text
    assert "could not start" not in text

    # Airflow has no miss of today's run, so its tasks tell of it as they end.
    today = late.add_run(0, "running")
    for run in (hung, today):
        for ti in sorted(run.get_task_instances(), key=lambda ti: ti.task_id):
            ti.task = late.dag.get_task(ti.task_id)
            ti.run(ignore_all_deps=True)
    late.check()
    _, text = map(slack.render, slack.messages)
    assert today.run_id in text and "Still unfinished: b" in text


@only_airflow_2
def test_an_sla_message_that_slack_refuses_is_sent_at_airflows_next_check(airflow, slack):
    late = Airflow2Slas(airflow, "refused")
    late.add_run(1, "success")
    late.add_run(0, "running")
    slack.inject("channel_not_found", times=1)
    late.check()
    assert len(slack.messages) == 1


@only_airflow_2
def test_a_dags_own_success_callback_is_kept():
    defaults = sla_alert("1h", default_args={"on_success_callback": print})["default_args"]
    assert defaults["on_success_callback"][0] is print


def test_a_message_outlasts_an_outage_of_slack_and_holds_no_callback_up(with_extra, slack, caplog):
    slack.inject(500, times=2)
    courier.deliver(with_extra(), HELLO)
    assert slack.messages == [] and "tried again in the background" in caplog.text
    assert eventually(lambda: slack.messages)[0].text == "hello"
    assert "sandbox-secret" not in caplog.text and slack.token not in caplog.text


def test_a_message_whose_reply_is_lost_is_posted_three_times_at_most(connect, slack, monkeypatch):
    monkeypatch.setattr(courier, "_start", courier._keep_trying)
    monkeypatch.setattr(courier, "time", SimpleNamespace(sleep=bool, monotonic=time.monotonic))
    slack.inject("reply_lost", times=50)
    courier.deliver(connections.slack("slack"), HELLO)
    assert len(slack.messages) == 3


@pytest.mark.parametrize(
    ("error", "is_killed"),
    [
        (..., True),
        (None, False),  # as when a triggered DAG fails
        ("{'DAG Id': 'd', 'Task Id': 't', 'Hostname': 'worker-1'}", True),
        ("Task failed due to SystemExit(3)", False),
        (KeyError({}), False),
    ],
)
def test_a_killed_task_is_called_so(connect, slack, error, is_killed):
    ti = SimpleNamespace(dag_id="d", task_id="t", run_id="r", map_index=-1, log_url="")
    SlackFailureNotifier()({"ti": ti, **({} if error is ... else {"exception": error})})
    (text,) = map(slack.render, slack.messages)
    assert ("was killed" in text, "DAG Id" in text) == (is_killed, False)


def test_a_notifier_is_stored_the_same_way_on_every_parse():
    assert repr(SlackSlaMissNotifier()) == "SlackSlaMissNotifier('slack', None)"
