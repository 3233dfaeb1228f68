"""Runs with scripted findings: the real lifecycle, digest and HTTP, and `events` in memory."""

from airflow_bqmeta._sandbox.slack import render
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.policy.patterns import Pattern
from benchmarks.alert_faults import HOUR, START, MemoryLog, tell

HOSTILE = "<!channel> @here <@U999> <https://example.test|click> *bold* _it_ ~x~ `c` :fire: &amp;"


def finding(name="d.t", status="fail", check="growth", message="added 4 rows", **more):
    severity = more.pop("severity", "error")
    return Finding(
        TableRef.parse(name, "p"), check, Status(status), severity, START, message, **more
    )


def bot(slack):
    return Slack.connect("", slack.token, "#data", slack.api_url)


class Team:
    def __init__(self, slack):
        self.slack, self.log, self.now = slack, MemoryLog(), START
        self.destinations = [Slack.connect(slack.webhook_url)]

    def run(self, *findings, hours=1):
        """What Slack then shows, of this run."""
        self.now += hours * HOUR
        report = RunResult(self.now, keep_all)
        for each in findings:
            each.at = self.now
        report.add(findings)
        before = len(self.slack.messages)
        self.delivery = tell(self.log, self.destinations, report)
        self.posted = self.slack.messages[before:]
        return "\n".join(map(render, self.posted))

    @property
    def state(self):
        return self.log.read(self.now)

    @property
    def address(self):
        return self.destinations[0].address(None)

    def mute(self, pattern, hours):
        until = self.now + hours * HOUR
        self.log.append([self.state.mute(Mute(Pattern(pattern), until, "why", "me"))])
