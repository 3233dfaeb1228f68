"""Hourly runs with random faults, kills and overlaps: is an alert lost, and how many repeat?

python benchmarks/alert_faults.py [--runs 1000] [--seed 1]

The incident logic, the digest and the HTTP to a Slack stand-in are the product's. Findings are
scripted, and `events` is kept in memory. The score comes only from what Slack received:
`lost` is a failure that it never named, and `misled` a table whose last word there is wrong after
a run with no fault.
"""

from __future__ import annotations

import argparse
import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from airflow_bqmeta._sandbox.slack import SlackStandIn, render
from airflow_bqmeta.app.delivery import Delivery
from airflow_bqmeta.destinations import retries
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.incidents.events import MEMORY
from airflow_bqmeta.incidents.evidence import Evidence
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.incidents.loading import load_state
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.policy.document import read_policy

START, HOUR = datetime(2026, 6, 1, tzinfo=UTC), timedelta(hours=1)
POLICY = read_policy({"projects": ["p"]})
TABLES, FLAPPING_TABLES = 40, 2
# Each one's chance in a run.
FAULTS = {"slack": 0.12, "kill": 0.12, "overlap": 0.06, "unreadable": 0.02, "unwritable": 0.02}
SLACK_FAULTS = ("429", "500", "404", "not_ok", "cut", "reply_lost")


class Killed(BaseException):
    """As with SIGKILL, nothing more of the run happens."""


class MemoryLog:
    """What the `events` table and its query do, with faults."""

    def __init__(self):
        self.latest = {}
        self.appends = 0
        self.fault, self.steps_to_live = None, None

    def read(self, now, policy=POLICY):
        if self.fault == "unreadable":
            return AlertState(now, policy, error="p.bqmeta.events could not be read")
        latest = (
            event
            for event in self.latest.values()
            if event.at >= now - MEMORY and max(event.at, event.expires_at or now) > now - 24 * HOUR
        )
        return load_state(latest, now, policy)

    def append(self, events):
        if not events:
            return
        if self.fault == "unwritable":
            raise ServiceError("p.bqmeta.events could not be written")
        self._step()  # before the first write, or between a send and its record
        for event in events:
            if event.at >= self.latest.get(event.subject_id, event).at:
                detail = json.loads(json.dumps(event.detail))
                self.latest[event.subject_id] = event._replace(detail=detail)
        self.appends += 1
        self._step()  # between a record and the next send

    def _step(self):
        if self.steps_to_live is not None:
            self.steps_to_live -= 1
            if self.steps_to_live < 0:
                raise Killed


def tell(log, destinations, report, state=None):
    """The part of a whole run that follows its checks."""
    delivery = Delivery(destinations, log, state or log.read(report.at))
    delivery.tell(Evidence(report, lambda check: check != WATCHDOG))
    return delivery


@dataclass
class Episode:
    """A table failing in consecutive runs, of those that lived to reach `events`."""

    table: str
    start: int
    last: int
    end: int | None = None
    is_named: bool = False


class Team:
    """Reads Slack, and remembers the last word on each table."""

    def __init__(self):
        self.last_word = {}  # "failing" or "recovered"
        self.unrecorded = set()  # named as failing in a message that said `events` was down

    def read(self, message, episodes):
        """Whether the message tells as news something that the team had been told."""
        text, repeats = render(message), False
        is_reminder = "failing" not in text.splitlines()[0]
        for line in text.splitlines():
            is_reminder |= line == "Still open"
            if not (found := re.match(r"(🔴|✅) (d\d\.t\d+) ", line)):
                continue
            word, table = "failing" if found[1] == "🔴" else "recovered", found[2]
            tells_of_failure = word == "failing" or re.search(f"{table} .*\n↳ Its alert", text)
            untold = [e for e in episodes if e.table == table and not e.is_named]
            if word == self.last_word.get(table) and not (is_reminder and word == "failing"):
                repeats |= not (tells_of_failure and untold)
            for episode in untold if tells_of_failure else ():
                episode.is_named = True
            self.last_word[table] = word
            self.unrecorded.discard(table)
            if "may repeat" in text:
                self.unrecorded.add(table)
        return repeats


class Simulation:
    def __init__(self, slack, seed):
        self.slack, self.random = slack, random.Random(seed)
        self.destinations = [Slack.connect("", slack.token, "#data", slack.api_url)]
        self.log, self.team, self.score = MemoryLog(), Team(), Counter()
        self.refs = {f"d{n % 4}.t{n}": TableRef("p", f"d{n % 4}", f"t{n}") for n in range(TABLES)}
        self.read_up_to = 0
        self.failing, self.episodes, self.open, self.unaudited = set(), [], {}, []

    def run(self, hours):
        weights = [*FAULTS.values(), 1 - sum(FAULTS.values())]
        for hour in range(hours + 1):
            self._change_tables()
            fault = self.random.choices([*FAULTS, None], weights)[0] if hour < hours else None
            if self._run_once(START + hour * HOUR, fault):
                self._note_episodes(hour)
            for message in self.slack.messages[self.read_up_to :]:
                self.score["messages"] += 1
                if self.team.read(message, self.unaudited):
                    self.score["repeats"] += 1
            if fault is None:
                self._audit()
        self.score["failures"] = len(self.episodes)
        return self.score

    def _change_tables(self):
        for number, name in enumerate(self.refs):
            ends, starts = (0.6, 0.3) if number < FLAPPING_TABLES else (0.12, 0.006)
            if self.random.random() < (ends if name in self.failing else starts):
                self.failing ^= {name}

    def _report(self, now):
        report = RunResult(now, keep_all)
        for name, ref in self.refs.items():
            status = Status.FAIL if name in self.failing else Status.OK
            channel = "#other" if ref.dataset == "d3" else None
            report.add([Finding(ref, "growth", status, "error", now, "is so", channel=channel)])
        return report

    def _run_once(self, now, fault):
        """Whether it lived to reach `events`. If not, it is as if no run had been started."""
        log, appends = self.log, self.log.appends
        self.slack.clear_faults()
        self.read_up_to = len(self.slack.messages)
        log.fault, log.steps_to_live = fault, self.random.randrange(4) if fault == "kill" else None
        if fault == "slack":
            self.slack.inject(self.random.choice(SLACK_FAULTS), self.random.choice([1, 2, None]), 0)
        starts = [now, now + timedelta(seconds=1)] if fault == "overlap" else [now]
        self.random.shuffle(starts)
        try:
            for state in [log.read(start) for start in starts]:  # both read before either writes
                tell(log, self.destinations, self._report(state.now), state)
        except Killed:
            self.score["runs with fault: kill"] += 1
            return log.appends > appends or len(self.slack.messages) > self.read_up_to
        self.score[f"runs with fault: {fault}"] += fault not in (None, "kill")
        return fault not in ("unreadable", "unwritable")

    def _note_episodes(self, hour):
        for name in self.open.keys() - self.failing:
            self.open.pop(name).end = hour
        for name in sorted(self.failing):
            if name not in self.open:
                self.open[name] = Episode(name, hour, hour)
                self.episodes.append(self.open[name])
                self.unaudited.append(self.open[name])
            self.open[name].last = hour

    def _audit(self):
        """After a run with no fault, the team must know all that any run knew."""
        waiting = []
        for episode in (e for e in self.unaudited if not e.is_named):
            if not self._is_flap(episode):
                self.score["lost"] += 1
            elif episode.end is None:
                waiting.append(episode)
            else:
                self.score["failures held as flaps"] += 1
        self.unaudited = waiting
        for name, word in self.team.last_word.items():
            if name in self.open:
                self.score["misled"] += word == "recovered" and self.open[name] not in waiting
            else:
                self.score["misled"] += word == "failing" and name not in self.team.unrecorded

    def _is_flap(self, episode):
        """The documented hold: the third failure in a day, while it is under three hours old."""
        ends = [
            e.end for e in self.episodes if e.table == episode.table and e.start < episode.start
        ]
        return sum(episode.start - end <= 24 for end in ends) >= 2 and (
            episode.last - episode.start <= 3
        )


def simulate(slack, runs, seed):
    with patch.object(retries, "FIRST_BACKOFF_SECONDS", 0):
        return +Simulation(slack, seed).run(runs - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with SlackStandIn() as slack:
        score = simulate(slack, arguments.runs, arguments.seed)
    for name in sorted({*score, "lost", "misled"}):
        print(f"{score[name]:6,}  {name}")
    raise SystemExit(bool(score["lost"] or score["misled"]))


if __name__ == "__main__":
    main()
