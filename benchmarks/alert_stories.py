"""Random stories of life on call: is the last word on each table true, and was all of it told?

python -m benchmarks.alert_stories [--stories 10000] [--seed 1]

A story mixes faults, a loader that stops, a mart below one of its tables, repairs, mutes,
edits of the policy, a laptop, a run with no rules, another policy of the same name, outages, kills,
pauses and wrong clocks. Then all that is over, and the
team's monitor makes four more runs. The incident logic is the product's. Findings are scripted,
`events` is kept in memory, and each destination only notes what it was given.
"""

from __future__ import annotations

import argparse
import random
from collections import Counter
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

from airflow_bqmeta.destinations.apprise_services import Pager
from airflow_bqmeta.incidents.addresses import address_of
from airflow_bqmeta.incidents.incident import Ending
from airflow_bqmeta.incidents.mutes import Mute
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.findings import Cause, Finding, Grade, Origin, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, keep_all
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.patterns import Pattern
from benchmarks.alert_faults import HOUR, START, Killed, MemoryLog, tell

DAY = 24 * HOUR
TABLES, STEPS = ("a", "b", "mart"), 24  # one loader writes `a` and `b`, and `mart` reads `a`
LOADS = ("healthy", "unusual", "short", "truncated")  # the gravest last
FAULTS = (
    "untrue last words",
    "untrue recoveries",
    "untold failures",
    "failures told late",
    "unrelated faults with no urgent message",
    "second urgent messages for one stop",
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
        self.urgent = set()  # in the latest run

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
            self.urgent |= {update.incident.key} if update.is_urgent else set()
        groups = {update.incident.group for update in (*digest.opened, *digest.reminders)}
        so_far = [update for update in digest.held if update.incident.group in groups]
        for incident, *_ in (u for u in (*digest.updates, *so_far) if not u.incident.is_open):
            self.words[digest.address, *incident.key] = None
            if incident.ending is Ending.RECOVERED and incident.ending_message != "healthy":
                self.story.score["untrue recoveries"] += 1
            self.story.heard(self, incident.key)
        for incident, *_ in (update for update in digest.ended if update.incident.is_open):
            self.words[digest.address, *incident.key] = None
        return ()


class Pages(Pager):
    def __init__(self):
        # It is no URL, so Apprise could send nothing to it.
        super().__init__("stand-in", "pagerduty", SimpleNamespace(service_name="", body_maxlen=999))
        self.open, self.is_down = {}, False

    def _event(self, key, text, *, is_end):
        if self.is_down:
            raise ServiceError("it is down")
        self.open[key] = not is_end


class Story:
    def __init__(self, seed):
        self.random, self.now, self.log = random.Random(seed), START, MemoryLog()
        self.score = Counter()
        self.team, self.laptop, self.dev = (Chat(name, self) for name in ("team", "laptop", "dev"))
        self.pager = Pages()
        self.rules = {"limit": "6h"}
        self.loads = dict.fromkeys(TABLES, "healthy")
        self.late, self.is_denied = {}, False  # by table: the number of the stop that made it so
        self.stops, self.met, self.paged = 0, set(), set()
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
            late = Finding(ref, "freshness", status, "error", now, message, cause=cause, **own)
            if fails and ref.table == "mart" and self.late["mart"] == self.late.get("a"):
                late.context = {"upstream": f"{project}.d.a"}
            elif fails:
                late.origins = (
                    Origin("loader", self.late[ref.table] * 86_400, "It stopped", True),
                )
            yield late
            status = Status.OK if load == "healthy" else Status.FAIL
            cause = {"healthy": None, "truncated": Cause.TRUNCATED}.get(load, Cause.SHORT)
            severity, own["grade"] = "error", Grade.UNUSUAL if load == "unusual" else Grade.SURE
            yield Finding(ref, "growth", status, severity, now, load, cause=cause, **own)

    def run(self, policy, destinations, now=None):
        result = RunResult(now or self.now, keep_all)
        result.add(self.findings(policy, result.at))
        state = self.log.read(result.at, policy)
        tell(self.log, destinations, result, state)
        return state, result

    def team_runs(self, now=None):
        before = self.log.read(now or self.now, self.policy)
        self.team.urgent.clear()
        state, result = self.run(self.policy, [self.team, self.pager], now)
        self._audit_urgency(before, state, [] if now else result.problems)
        for finding in result.problems if self.now >= self.muted_until and not now else ():
            key = finding.ref, finding.check
            said = (word for place, word in self.team.words.items() if place[1:] == key)
            is_told = any(_covers(word, finding.message) for word in said)
            if not (is_told or state.remembered[key].is_held(state.now)):
                self.untold.add(key)
                self.score["failures told late"] += self._is_due(finding) and not self._kin(finding)

    def _is_due(self, finding):
        is_urgent = finding.notify == "now" or (finding.is_sure and not finding.notify)
        return is_urgent and not self.team.is_down and finding.channel != "#typo"

    def _kin(self, finding):
        """Whether another table has been late from the same stop."""
        stop = finding.check == "freshness" and self.late.get(finding.ref.table)
        return any(own == stop and table != finding.ref.table for own, table in self.met)

    def _audit_urgency(self, before, state, problems):
        was_open = {incident.key: incident for incident in before.incidents}
        for finding in (own for own in problems if own.harm > 1):
            key = finding.ref, finding.check
            is_heard = self.now >= self.muted_until and not state.remembered[key].is_held(state.now)
            is_new = key not in was_open and not self._kin(finding)
            if is_new and is_heard and self._is_due(finding):
                self.score[FAULTS[4]] += key not in self.team.urgent
            if is_new or key not in self.team.urgent or key in was_open or self.may_repeat:
                continue
            address, stop = self.team.address(finding.channel), self.late[finding.ref.table]
            self.score[FAULTS[5]] += any(
                own.told_to(address).harm and own.key in {(f.ref, f.check) for f in problems}
                for own in was_open.values()
                if own.origins and own.origins[0].at == stop * 86_400 and finding.origins
            )

    def step(self):
        self.random.choices((self.change, self.second_writer, self.mishap), (3, 1, 1))[0]()
        self.met.update((stop, table) for table, stop in self.late.items())
        self.now += self.random.choice((1, 1, 1, 5)) * HOUR
        if self.random.random() < 0.7:
            self.team_runs()

    def change(self):
        draw, table = self.random, self.random.choice(TABLES)
        self.team.just_told.clear()
        match draw.choices(("load", "late", "spread", "deny", "mute", "edit"), (5, 3, 3, 1, 2, 3))[
            0
        ]:
            case "load":
                self.loads[table] = draw.choice(("healthy", *LOADS))
            case "late":
                self.stops += 1
                if not self.late.pop(table, None):
                    self.late[table] = self.stops
            case "spread":
                source = "b" if table == "a" else "a"
                if source in self.late:
                    self.late.setdefault(table, self.late[source])
            case "deny":
                self.is_denied ^= True
            case "mute":
                self.muted_until = self.mute(self.policy, draw.choice((2, 30)) * HOUR)
            case "edit":
                key = draw.choice([*RULES])
                self.rules[key] = draw.choice(RULES[key])

    def second_writer(self):
        match self.random.choice(("laptop", "laptop", "edited laptop", "no rules", "dev")):
            case "laptop":
                self.run(self.policy, [self.laptop])
            case "edited laptop":
                self.run(policy_of(limit="2d", excluded=True), [self.laptop])
            case "no rules":
                self.run(policy_of(), [self.laptop])
            case "dev":
                self.run(policy_of("q", "6h"), [self.dev])
                self.mute(policy_of("q", "6h"), 300 * DAY)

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
                self.team.just_told.clear()
            case "pause":
                self.now += (days := draw.choice((2, 40, 120))) * DAY
                if self.now - START > 270 * DAY:  # what is owed is kept for 400 days
                    self.team.is_down = self.pager.is_down = False
                if days > 7:  # a trial may now end what no run has judged
                    self.team.just_told.clear()

    def mute(self, policy, span):
        state, until = self.log.read(self.now, policy), self.now + span
        mute = Mute(Pattern("d.*"), until, "why", "me", projects=policy.projects)
        self.log.append([*state.unmute(state.mutes, "me"), state.mute(mute)])
        return until

    def tell(self):
        for _ in range(STEPS):
            self.step()
        self.team.is_down = self.pager.is_down = self.is_denied = False
        if self.rules.get("channel") == "#typo":
            self.rules["channel"] = self.random.choice((None, "#ops"))
        for hours in (31, 31, 7 * 24, 31):  # an incident whose rule is gone ends after a week
            self.now += hours * HOUR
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
        incidents = self.log.read(self.now, self.policy).remembered.values()
        address, paged = self.pager.address(None), {k for k, on in self.pager.open.items() if on}
        failing = [own for own in incidents if own.key in problems]
        errors = {own.group for own in failing if problems[own.key].harm}
        keys = [(own.group, key) for own in incidents for key in own.told_to(address).keys]
        unpaged = errors - {group for group, key in keys if key in paged}
        stale = paged - {key for group, key in keys if group in {own.group for own in failing}}
        self.score["wrong pages"] += len(unpaged) + len(stale)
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
