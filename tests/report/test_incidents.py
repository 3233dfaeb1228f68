"""How open incidents and the history's own verdicts are joined."""

from dataclasses import replace
from datetime import timedelta

from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.report.incidents import problems_now
from tests.builders import policy, utc

OPENED = utc("2026-06-09T01:00")
LATER = OPENED + timedelta(hours=2)


def finding(check, status=Status.FAIL, at=OPENED, message="then", **more):
    return Finding(TableRef("p", "d", "t"), check, status, "error", at, message, **more)


def joined(told, *seen):
    incident = Incident.of(told, OPENED)
    state = AlertState(LATER, policy(timezone="Asia/Tokyo"), remembered={incident.key: incident})
    return [problem.to_json() for problem in problems_now(seen, state)[0]]


def test_what_only_a_live_run_sees_is_shown():
    (problem,) = joined(finding("load"), finding("growth", Status.OK, LATER))
    assert (problem["check"], problem["since"]) == ("load", "2026-06-09T10:00:00+09:00")
    assert "recovered" not in problem


def test_a_table_is_failing_because_of_its_source_only_while_that_fails():
    told, now = finding("freshness", context={"upstream": "p.raw.orders"}), finding("freshness")
    source = replace(now, ref=TableRef("p", "raw", "orders"))
    problem, _ = joined(told, replace(now, at=LATER, message="now"), source)
    assert (problem["message"], problem["context"]) == ("now", {"upstream": "p.raw.orders"})
    assert joined(told, now)[0]["context"] == {"mended": "p.raw.orders"}
    assert Incident.of(told, OPENED).seeing(now).upstream == "p.raw.orders"


def test_a_failure_whose_incident_has_ended_since_is_no_problem():
    seen = finding("growth")
    for ended_at, problems in ((LATER, 0), (OPENED - timedelta(hours=1), 1)):
        ended = replace(Incident.of(seen, OPENED), resolved_at=ended_at, ending_message="is fine")
        standing, over = problems_now([seen], AlertState(LATER, policy()), [ended])
        assert (len(standing), [f.message for f in over]) == (problems, ["is fine"][problems:])


def test_only_a_later_snapshot_can_speak_against_an_incident():
    for at, recovered in ((LATER, True), (OPENED - timedelta(hours=1), None)):
        (problem,) = joined(finding("growth"), finding("growth", Status.OK, at))
        assert (problem["status"], problem.get("recovered")) == ("fail", recovered)
