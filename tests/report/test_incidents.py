"""How open incidents and the history's own verdicts are joined."""

from datetime import timedelta

from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.report.incidents import with_incidents
from tests.builders import policy, utc

OPENED = utc("2026-06-09T01:00")
LATER = OPENED + timedelta(hours=2)


def finding(check, status=Status.FAIL, at=OPENED, message="then", **more):
    return Finding(TableRef("p", "d", "t"), check, status, "error", at, message, **more)


def joined(told, *seen):
    incident = Incident.of(told, OPENED)
    ledger = AlertState(LATER, policy(), remembered={incident.key: incident})
    return with_incidents(seen, ledger, policy(timezone="Asia/Tokyo").calendar)


def test_what_only_a_live_run_sees_is_shown():
    (problem,) = joined(finding("load"), finding("growth", Status.OK, LATER))
    assert (problem["check"], problem["since"]) == ("load", "2026-06-09T10:00:00+09:00")
    assert "recovered" not in problem


def test_the_newer_message_keeps_the_incidents_cause():
    told = finding("freshness", context={"upstream": "p.raw.orders"})
    (problem,) = joined(told, finding("freshness", at=LATER, message="now"))
    assert (problem["message"], problem["context"]) == ("now", {"upstream": "p.raw.orders"})


def test_only_a_later_snapshot_can_speak_against_an_incident():
    for at, recovered in ((LATER, True), (OPENED - timedelta(hours=1), None)):
        (problem,) = joined(finding("growth"), finding("growth", Status.OK, at))
        assert (problem["status"], problem.get("recovered")) == ("fail", recovered)
