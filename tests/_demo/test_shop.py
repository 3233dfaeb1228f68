from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta._demo.audit import mistakes
from airflow_bqmeta._demo.loader import ShopLoader
from airflow_bqmeta._demo.shop import FAULTS, PlantedFault, policy_source, table_with
from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.slack import SlackStandIn
from airflow_bqmeta.app import checking, run
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.plan import Plan


def play(now, days_later=0):
    """The demo without Airflow: the problems, the digest, and the band rule's word."""
    with BigQuerySandbox() as sandbox, SlackStandIn() as slack:
        loader = ShopLoader(sandbox.url, now)
        loader.fill(slack.webhook_url)
        report = run.run_and_tell(loader.session(now), [Slack.connect(slack.webhook_url)]).result
        band = loader.band_finding()
        if days_later:
            loader.catch_up(later := now + timedelta(days=days_later))
            report = checking.check(loader.session(later), Plan(loader.policy))
        return report.problems, slack.render(slack.messages[-1]), band


@pytest.fixture(scope="module")
def played():
    return play(datetime(2026, 6, 10, 23, 59, 59, tzinfo=UTC))


@given(st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_it_is_always_just_past_noon_in_the_shop(now):
    assert read_policy(policy_source(now)).calendar.local(now).hour == 12


def test_every_planted_fault_is_reported_and_nothing_else(played):
    assert {finding.table for finding in played[0]} == set(FAULTS)
    assert list(mistakes(*played)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "now", ["2027-01-01T00:00", "2027-02-28T07:30", "2027-03-01T15:00", "2027-07-31T12:00"]
)
def test_it_is_right_on_a_holiday_a_weekend_a_monday_and_a_months_end(now):
    assert list(mistakes(*play(datetime.fromisoformat(f"{now}Z")))) == []


@pytest.mark.slow
def test_the_healthy_tables_keep_being_loaded_while_the_demo_stays_up():
    problems, _, _ = play(datetime(2026, 6, 10, 9, tzinfo=UTC), days_later=1)
    assert (
        table_with(PlantedFault.STALLED) in {finding.table for finding in problems} <= set(FAULTS)
    )


def test_the_audit_notices_a_miss_a_false_alarm_and_a_repeat(played):
    (first, *others), digest, band = played
    healthy = replace(first, ref=TableRef.parse("acme-prod.raw_app.orders"))
    unchecked = replace(first, status=Status.UNKNOWN)

    def said(*problems):
        return [text.split()[0] for text in mistakes([*problems, *others], digest, band)]

    assert said() == ["Missed"]
    assert said(first, healthy) == ["False"]
    assert said(unchecked) == ["False", "Missed"]
    assert said(first, first) == [first.table]


def test_the_audit_notices_a_silent_digest_a_lost_cause_and_a_band_that_sees(played):
    problems, digest, band = played
    assert len(list(mistakes(problems, "", band))) == len(FAULTS) - 1  # but the scratch table
    assert len(list(mistakes(problems, digest, replace(band, status=Status.FAIL)))) == 1
    bare = "\n".join(mistakes([replace(f, context=None) for f in problems], digest, band))
    assert (bare.count("not traced"), bare.count("No recovery")) == (3, 3)
