"""Random stories of life on call: is the last word on each table true, and was all of it told?

python -m benchmarks.alert_stories [--stories 10000] [--seed 1]

A story mixes faults, repairs, mutes, edits of the policy, a laptop, a run with no rules, another
policy of the same name, outages, kills, pauses and wrong clocks. Then all that is over, and the
team's monitor makes three more runs. The incident logic is the product's. Findings are scripted,
`events` is kept in memory, and each destination only notes what it was given.
"""

from __future__ import annotations

import argparse
import random
from collections import Counter
from contextlib import suppress
from functools import cache

from airflow_bqmeta.destinations.apprise_services import Pager
from airflow_bqmeta.incidents.addresses import address_of
from airflow_bqmeta.incidents.incident import Ending
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import Cause, Finding, Grade, RunResult, Status, keep_all
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.patterns import Pattern
from benchmarks.alert_faults import HOUR, START, Killed, MemoryLog, tell

DAY = 24 * HOUR
TABLES, STEPS = ("a", "b"), 24
LOADS = ("healthy", "unusual", "short", "truncated")  # the gravest last
FAULTS = (
    "untrue last words",
    "untrue recoveries",
    "untold failures",
    "failures told late",
    "wrong pages",
)
RULES = {
    "limit": ("6h", "2d", None),
    "channel": (None, "#ops", "#typo"),
    "notify": (None, None, "daily", "now"),
    "excluded": (False, False, True),
}


@cache
def policy_of(project="p", limit=None, channel=None, notify=None, excluded=False):
    rule = {"tables": "d.*", "freshness": {"max_age": limit}, "channel": channel, "notify": notify}
    exclude = ["d.b"] * excluded
    return read_policy(
        {"projects": [project], "history": "p.bqmeta", "rules": [rule], "exclude": exclude}
    )


class Chat:
    """A destination with channels, which remembers the last word in each."""

    def __init__(self, name, story):
        self.name, self.story, self.is_down = name, story, False
        self.words = {}  # by address, table and check: the failure's message, or None once it ended
        self.just_told = set()  # since anything last changed

    def address(self, channel):
        return address_of("slack", self.name, channel or "#data")

    def split(self, digest):
        return [digest]

    def send(self, digest, context):
        if self.is_down or digest.address == self.address("#typo"):
            raise ServiceError("it is down")
        for update in (*digest.opened, *digest.reminders):
            place, message = (digest.address, *update.incident.key), update.finding.message
            is_repeat = update in digest.opened and (place, message) in self.just_told
            self.just_told.add((place, message))
            self.story.score["repeats"] += is_repeat and self.story.minds_repeat(self)
            self.words[place] = message
            self.story.heard(self, update.incident.key)
        for incident, *_ in digest.ended:
            self.words[digest.address, *incident.key] = None
            if incident.ending is Ending.RECOVERED and incident.ending_message != "healthy":
                self.story.score["untrue recoveries"] += 1
            if incident.is_news_to(digest.address):
                self.story.heard(self, incident.key)
        return ()


class Pages(Pager):
    def __init__(self):
        super().__init__("pagerduty://key@key", "pagerduty", "PagerDuty")
        self.open, self.is_down = {}, False

    def _page(self, key, text, *, is_end):
        if self.is_down:
            raise ServiceError("it is down")
        self.open[key] = None if is_end else text.split()[0]


class Story:
    def __init__(self, seed):
        self.random, self.now, self.log = random.Random(seed), START, MemoryLog()
        self.score = Counter()
        self.team, self.laptop, self.dev = (Chat(name, self) for name in ("team", "laptop", "dev"))
        self.pager = Pages()
        self.rules = {"limit": "6h"}
        self.loads = dict.fromkeys(TABLES, "healthy")
        self.late, self.is_denied = set(), False
        self.untold, self.muted_until = set(), START
        self.may_repeat = False  # delivery is at least once

    @property
    def policy(self):
        return policy_of(**self.rules)

    def minds_repeat(self, chat):
        return chat is self.team and not self.may_repeat

    def heard(self, chat, key):
        if chat is self.team:
            self.untold.discard(key)

    def findings(self, policy, now):
        project = policy.projects[0]
        for ref in [TableRef(project, "d")] * self.is_denied:
            channel = policy.settings(ref).channel
            yield Finding(ref, "access", Status.UNKNOWN, "error", now, "denied", channel=channel)
        for ref in (TableRef(project, "d", name) for name in TABLES if not self.is_denied):
            if policy.excludes(ref):
                continue
            settings, load = policy.settings(ref), self.loads[ref.table]
            own = {"channel": settings.channel, "notify": settings.notify}
            is_late = ref.table in self.late
            fails = is_late and settings.freshness.max_age == 6 * HOUR
            status, message = Status.FAIL if fails else Status.OK, "late" if is_late else "healthy"
            cause = Cause.STALLED if fails else None
            yield Finding(ref, "freshness", status, "error", now, message, cause=cause, **own)
            status = Status.OK if load == "healthy" else Status.FAIL
            cause = {"healthy": None, "truncated": Cause.TRUNCATED}.get(load, Cause.SHORT)
            severity, own["grade"] = "error", Grade.UNUSUAL if load == "unusual" else Grade.SURE
            yield Finding(ref, "growth", status, severity, now, load, cause=cause, **own)

    def run(self, source, policy, destinations, now=None):
        result = RunResult(now or self.now, keep_all)
        result.add(self.findings(policy, result.at))
        state = self.log.read(result.at, policy, source)
        tell(self.log, destinations, result, state)
        return state, result

    def team_runs(self, now=None):
        state, result = self.run("team", self.policy, [self.team, self.pager], now)
        for finding in result.problems if self.now >= self.muted_until and not now else ():
            key = finding.ref, finding.check
            said = (word for place, word in self.team.words.items() if place[1:] == key)
            is_told = any(_covers(word, finding.message) for word in said)
            if not (is_told or state.remembered[key].is_held(state.now)):
                self.untold.add(key)
                is_urgent = finding.notify == "now" or (finding.is_sure and not finding.notify)
                can_hear = not self.team.is_down and finding.channel != "#typo"
                self.score["failures told late"] += is_urgent and can_hear

    def step(self):
        self.random.choices((self.change, self.second_writer, self.mishap), (3, 1, 1))[0]()
        self.now += self.random.choice((1, 1, 1, 5)) * HOUR
        if self.random.random() < 0.7:
            self.team_runs()

    def change(self):
        draw, table = self.random, self.random.choice(TABLES)
        self.team.just_told.clear()
        match draw.choices(("load", "late", "deny", "mute", "edit"), (5, 3, 1, 2, 3))[0]:
            case "load":
                self.loads[table] = draw.choice(("healthy", *LOADS))
            case "late":
                self.late ^= {table}
            case "deny":
                self.is_denied ^= True
            case "mute":
                self.mute("team", self.policy, draw.choice((2, 30)) * HOUR)
            case "edit":
                key = draw.choice([*RULES])
                self.rules[key] = draw.choice(RULES[key])

    def second_writer(self):
        match self.random.choice(("laptop", "laptop", "edited laptop", "no rules", "dev")):
            case "laptop":
                self.run("laptop", self.policy, [self.laptop])
            case "edited laptop":
                self.run("laptop", policy_of(limit="2d", excluded=True), [self.laptop])
            case "no rules":
                self.run("--project", policy_of(), [self.laptop])
            case "dev":
                self.run("dev", policy_of("q", "6h"), [self.dev])
                self.mute("dev", policy_of("q", "6h"), 300 * DAY)

    def mishap(self):
        draw = self.random
        match draw.choice(("outage", "outage", "kill", "wrong clock", "pause")):
            case "outage":
                draw.choice((self.team, self.pager)).is_down ^= True
            case "kill":
                self.log.steps_to_live, self.may_repeat = draw.randrange(5), True
                with suppress(Killed):
                    self.team_runs()
                self.log.steps_to_live = None
            case "wrong clock":
                self.team_runs(self.now + draw.choice((30, -30)) * DAY)
            case "pause":
                self.now += draw.choice((2, 40, 120)) * DAY

    def mute(self, source, policy, span):
        state, until = self.log.read(self.now, policy, source), self.now + span
        place = {"projects": policy.projects, "spares": state.namesakes()}
        mute = Mute(Pattern("d.*"), until, "why", "me", **place)
        self.log.append([*state.unmute(state.mutes, "me"), state.mute(mute)])
        self.muted_until = until if source == "team" else self.muted_until

    def tell(self):
        for _ in range(STEPS):
            self.step()
        self.team.is_down = self.pager.is_down = self.is_denied = False
        if self.rules.get("channel") == "#typo":
            self.rules["channel"] = self.random.choice((None, "#ops"))
        for _ in range(3):
            self.now += 31 * HOUR
            self.team_runs()
        self._audit()
        return self.score

    def _audit(self):
        problems = {
            (f.ref, f.check): f for f in self.findings(self.policy, self.now) if f.is_problem
        }
        for (_, *key), said in self.team.words.items():
            self.score["untrue last words"] += bool(said) and tuple(key) not in problems
        for key, finding in problems.items():
            said = self.team.words.get((self.team.address(finding.channel), *key))
            self.score["untrue last words"] += not _covers(said, finding.message)
        paged = Counter(filter(None, self.pager.open.values()))
        errors = Counter(f.table for f in problems.values() if f.severity == "error")
        failing = Counter(finding.table for finding in problems.values())
        self.score["wrong pages"] += (errors - paged).total() + (paged - failing).total()
        self.score["untold failures"] += len(self.untold)


def _covers(said, truth):
    is_graver = said in LOADS and truth in LOADS and LOADS.index(said) > LOADS.index(truth)
    return said == truth or is_graver


def tell_stories(seeds):
    """The faults that were found, and the seeds of their stories."""
    scores = {seed: +Story(seed).tell() for seed in seeds}
    return sum(scores.values(), Counter()), [seed for seed, score in scores.items() if score]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stories", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    score, seeds = tell_stories(range(arguments.seed, arguments.seed + arguments.stories))
    for name in FAULTS:
        print(f"{score[name]:6,}  {name}")
    print(f"{score['repeats']:6,}  repeats in stories with no kill")
    print(f"{len(seeds):6,}  of {arguments.stories:,} stories had any; the first: {seeds[:10]}")
    raise SystemExit(bool(seeds))


if __name__ == "__main__":
    main()
