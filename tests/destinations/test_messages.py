import json
import re
from dataclasses import replace
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_bqmeta._sandbox.slack import pings, render
from airflow_bqmeta._sandbox.slack_text import refusal
from airflow_bqmeta.destinations.finding_groups import fold
from airflow_bqmeta.destinations.message import literal
from airflow_bqmeta.destinations.task_messages import failure_message, sla_miss_message
from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.names import TableRef
from tests.destinations.scripted import HOSTILE, Team, bot, finding

NOON = datetime(2026, 6, 9, 12, tzinfo=UTC)
CLONE = "CREATE TABLE `p.d.t_recovered` CLONE `p.d.t` FOR SYSTEM_TIME AS OF TIMESTAMP '2026-06-08'"
CONTEXT = {
    "job": {
        "id": "job_1",
        "url": "https://jobs.test/1",
        "user": "etl@p",
        "dag": "in",
        "task": "go",
    },
    "recovery": {"statement": CLONE, "until": "2026-06-15T06:00:00+00:00"},
}
markup = st.lists(st.sampled_from([*HOSTILE.split(), *"*_~`<>&|\n 𠮷", "\ud800"])).map("".join)
long_markup = st.builds(lambda text, times: text * times, markup, st.sampled_from([1, 300]))


def late(number, **more):
    return finding(f"set{number % 8}.t{number}", check="freshness", cause=Cause.STALLED, **more)


def test_one_failure_says_what_who_where_and_what_to_do(team):
    short = finding(message="added 4 rows; usually 900", cause=Cause.SHORT, can_accept=True)
    text = team.run(replace(short, owner="S012AB"))
    [message] = team.posted
    assert "d.t added 4 rows; usually 900" in text and "d.t added 4 rows" in message.text
    assert "bqmeta mute p.d.t --for 2d --reason" in text and "bqmeta accept p.d.t" in text
    assert pings(message) == {"S012AB"}
    assert TableRef("p", "d", "t").console_url.replace("&", "&amp;") in json.dumps(message)


def test_twelve_failures_are_all_shown_worst_first(team):
    others = finding("z.gone", cause=Cause.GONE), finding("a.warned", severity="warn")
    text = team.run(*map(late, range(10)), *others)
    names = re.findall(r"^[🔴🟡] (\S+)", text, re.MULTILINE)
    assert len(names) == 12 and (names[0], names[-1]) == ("z.gone", "a.warned")
    assert names[1:3] == ["set0.t0", "set0.t8"]
    assert "11 tables failing, 1 warning" in text and "Start with z.gone, which is gone" in text


def test_400_failures_are_one_message_with_counts_and_a_way_to_the_rest(team):
    text = team.run(*(late(n, owner=f"U00{n % 8}") for n in range(400)))
    [message] = team.posted
    assert "400 tables failing" in text and "look for one cause" in text
    assert "And 394 more" in text and "set7 50" in text and "bqmeta check" in text
    assert len(pings(message)) == 8 and len(text.splitlines()) < 25


def test_a_flood_leads_with_its_cause_and_hides_no_other_kind_of_fault(team):
    short = [finding(f"mart.m{n}", cause=Cause.SHORT) for n in range(10)]
    text = team.run(*map(late, range(390)), *short)
    assert "390 tables in 8 datasets are late at once, so look for" in text.splitlines()[1]
    shown = re.findall(r"^🔴 (\w+)", text, re.MULTILINE)
    assert shown == ["mart", "mart", "mart", "set0", "set1", "set2"]


def test_with_a_token_the_rest_is_in_a_thread(team, slack):
    team.destinations = [bot(slack)]
    text = team.run(*map(late, range(400)))
    head, *replies = team.posted
    assert {reply.thread_ts for reply in replies} == {head.ts}
    assert all(f".t{n} " in text for n in range(400))


def test_a_thread_is_bounded(team, slack):
    team.destinations = [bot(slack)]
    team.run(*(late(n, message="x" * 300) for n in range(1000)))
    assert len(team.posted) == 9 and "more: run bqmeta check" in render(team.posted[-1])


def marts(number):
    return [finding(f"mart.m{n}", context={"upstream": "p.raw.orders"}) for n in range(number)]


def test_forty_marts_fold_under_their_source(team):
    text = team.run(*marts(40), finding("raw.orders", cause=Cause.STALLED), finding("a.other"))
    assert re.findall(r"^🔴 (\S+)", text, re.MULTILINE) == ["raw.orders", "a.other"]
    assert "Start with raw.orders" in text and "Explains 40 tables downstream" in text


def test_a_source_that_is_not_in_sight_is_named(team):
    assert "Likely cause: raw.orders" in team.run(*marts(1))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), max_size=8))
def test_folding_keeps_every_finding_once(edges):
    findings = [finding(f"d.t{a}", context={"upstream": f"p.d.t{b}"}) for a, b in edges]
    folded = [each for group in fold(findings) for each in group.findings]
    assert sorted(map(id, folded)) == sorted(map(id, findings))


def test_the_job_and_the_way_back_are_shown(team):
    text = team.run(finding(message="failed (https://jobs.test/1)", context=CONTEXT))
    assert "Job job_1, run by etl@p, DAG in, task go" in text and "jobs.test" not in text
    assert "until Mon 15 Jun 06:00" in text and CLONE in json.dumps(team.posted[0])


def test_hostile_text_stays_text(team):
    text = team.run(finding(message=HOSTILE, context={"job": {"user": HOSTILE}}))
    assert HOSTILE.replace("`", "'") in text and pings(team.posted[0]) == set()


def test_ordinary_names_are_left_as_they_are():
    names = "events_* raw.* orders__dbt_tmp 受注-明細 example.com:shop.d.t 06:08:00"
    assert literal(names) == names


@settings(max_examples=25)
@given(text=long_markup, number=st.sampled_from([1, 12, 40]))
def test_any_digest_fits_and_pings_nobody(slack, text, number):
    def bad(n):
        job = dict.fromkeys(("id", "url", "user", "dag", "task"), text)
        recovery = {"statement": text, "until": NOON.isoformat()}
        found = finding(message=text, context={"job": job, "recovery": recovery, "upstream": text})
        found.ref = TableRef("p", f"d{n}", f"t{text}".encode(errors="replace").decode())
        found.message = text.encode(errors="replace").decode()
        return found

    team = Team(slack)
    team.run(*map(bad, range(2 * number)))
    shown = team.run(*map(bad, range(number, 3 * number)), hours=24)
    [message] = team.posted
    assert not pings(message) and "Still open" in shown and "no longer checked" in shown


@given(text=long_markup, number=st.sampled_from([0, 1, 60]))
def test_any_task_message_fits_and_pings_nobody(text, number):
    findings = [finding(f"d.t{n}", message=text) for n in range(number)]
    names = dict.fromkeys(("dag_id", "run_id"), text)
    url, tasks = f"http://airflow.test/{text}", [text] * number
    for message in (
        failure_message(**names, log_url=url, findings=findings, error=text, failed_tasks=tasks),
        sla_miss_message(**names, deadline=NOON, unfinished=tasks, url=url),
    ):
        assert refusal(message.payload()) is None and not pings(message.payload())


def test_a_task_failure_names_each_table_and_links_to_the_log():
    message = failure_message(
        dag_id="marts",
        task_id="fresh",
        run_id="manual__1",
        log_url="http://airflow.test/log?a=1&b=2",
        findings=[finding(f"d.t{n}", message=f"added {n} rows; expected 90") for n in range(30)],
        total=5000,
    ).payload()
    text = render(message)
    assert "marts.fresh failed: 5,000 problems" in text and "And 4,980 more" in text
    assert "p.d.t19 added 19 rows; expected 90" in text and "manual__1" in text
    assert "<http://airflow.test/log?a=1&amp;b=2|" in json.dumps(message)


def test_a_dag_failure_names_its_tasks_and_the_error():
    text = render(failure_message(dag_id="marts", error="boom", failed_tasks=["a", "b"]).payload())
    assert "DAG marts failed" in text and "Failed tasks: a, b" in text and "boom" in text


def test_an_sla_miss_names_the_run_the_deadline_and_what_is_left():
    message = sla_miss_message(dag_id="marts", run_id="r1", deadline=NOON, unfinished=["dbt"])
    text = render(message.payload())
    assert all(word in text for word in ("marts", "r1", "Tue 9 Jun 12:00 UTC", "unfinished: dbt"))
