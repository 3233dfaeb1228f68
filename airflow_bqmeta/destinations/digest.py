"""The digest as a Slack message: short enough for a phone, with the rest in a thread."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from airflow_bqmeta.checks.registry import traits_of
from airflow_bqmeta.destinations import finding_text as words
from airflow_bqmeta.destinations.finding_text import (
    FindingGroup,
    fold,
    short_name,
    table_link,
    tables_in,
)
from airflow_bqmeta.destinations.headlines import (
    ENDINGS,
    headline,
    learning_until,
    where_to_start,
    worst_first,
)
from airflow_bqmeta.destinations.message import Draft, Message, code, literal
from airflow_bqmeta.destinations.protocol import DigestContext
from airflow_bqmeta.incidents.incident import FLAPS_TO_HOLD, HOLD, WATCHDOG, Ending
from airflow_bqmeta.incidents.news import Digest, IncidentUpdate
from airflow_bqmeta.model.findings import (
    ACCESS,
    GROWTH,
    HISTORY,
    PARTITIONS,
    POLICY,
    Cause,
    Finding,
    RunResult,
    Status,
)
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import by_tool, count, duration, moment

ALL_SHOWN = 12  # up to this many groups, a list is shown whole
SHOWN_OF_MANY = 6
MOST_REPLIES = 8
# The characters that each list leaves for what follows it, so that none crowds the others out.
_SPARE_AFTER_OPENED, _SPARE_AFTER_REMINDERS, _SPARE_AFTER_ENDED = 5_000, 3_200, 1_800
_FOR_A_TALLY = 900
_OWN_CHECKS = (ACCESS, HISTORY, PARTITIONS, POLICY, WATCHDOG)


def digest_message(digest: Digest, context: DigestContext, *, has_threads: bool) -> Message:
    return _Writer(digest, context, has_threads).message()


class _Writer:
    def __init__(self, digest: Digest, context: DigestContext, has_threads: bool) -> None:
        self._digest, self._context, self._draft = digest, context, Draft()
        self._has_threads = has_threads
        self._updates = {
            (update.finding.ref, update.finding.check): update for update in digest.updates
        }
        self._left_out: list[str] = []  # lines for the thread

    def message(self) -> Message:
        digest, draft, context = self._digest, self._draft, self._context
        opened, reminders = self._groups(digest.opened), self._groups(digest.reminders)
        worst = next((group.finding for group in (*opened, *reminders)), None)
        title = headline(digest)
        if context.policy.name != "default":
            title += f" ({literal(context.policy.name, 100)})"
        draft.add(
            f"{self._icon(opened)} *{title}*", where_to_start(opened or reminders, self._name)
        )
        if problem := context.events_problem:
            draft.add(f"⚠️ This may repeat, or ignore a mute, because {literal(problem, 500)}")
        self._add_problems(opened, _SPARE_AFTER_OPENED if reminders else _SPARE_AFTER_REMINDERS)
        if reminders and opened:
            draft.add("*Still open*")
        self._add_problems(reminders, _SPARE_AFTER_REMINDERS)
        self._add_endings()
        if digest.coverage:
            draft.add(*_coverage_lines(digest.coverage, context))
        draft.add(*self._commands(worst), small=True)
        if worst:
            title += f". {literal(self._name(worst.ref), 150)} {literal(worst.message, 200)}"
        return draft.message(title, tuple(_replies(self._left_out)) if self._has_threads else ())

    def _name(self, ref: TableRef) -> str:
        """For a line under no dataset's heading, where two projects' tables would look alike."""
        policy = self._context.policy
        is_clear = {*policy.projects, policy.history.project} == {ref.project}
        return short_name(ref) if is_clear or ref.dataset == "*" else str(ref)

    def _icon(self, opened: Sequence[FindingGroup]) -> str:
        if opened:
            return "🚨" if words.icon(opened[0].finding) == "🔴" else "⚠️"
        return "⏳" if self._digest.reminders else "✅" if self._digest.ended else "👀"

    def _groups(self, updates: Sequence[IncidentUpdate]) -> list[FindingGroup]:
        """A source that was reported before is shown again, above what it now explains."""
        findings = [update.finding for update in updates]
        failing = {f.table: f for f in reversed(self._context.result.problems)}
        listed = {finding.table for finding in findings}
        for finding in findings:  # grows as it goes, up to each first source
            name = words.upstream_of(finding)
            if name and name in failing and name not in listed:
                listed.add(name)
                findings.append(replace(failing[name], owner=None))
        return sorted(fold(findings), key=worst_first)

    def _add_problems(self, groups: Sequence[FindingGroup], spare: int) -> None:
        by_dataset: dict[TableRef, list[FindingGroup]] = {}
        for group in _sample(groups):
            by_dataset.setdefault(group.finding.ref._replace(table="*"), []).append(group)
        shown: set[int] = set()
        for dataset, of_dataset in by_dataset.items():
            heading = f"*{literal(str(dataset).replace('.*', ''), 150)}*"
            for group in of_dataset:
                lines = words.group_lines(group, note=self._note(group.finding))
                room = spare + _FOR_A_TALLY
                if self._draft.add(heading, *lines, joins=not heading, spare=room):
                    heading = ""
                    shown.add(id(group))
        rest = [finding for g in groups if id(g) not in shown for finding in g.findings]
        if rest:
            tally = f"*And {len(tables_in(rest)):,} more:* {words.counts_by_dataset(rest)}"
            self._draft.add(f"{tally} {words.mentions(rest)}".rstrip())
        folded = [
            finding
            for group in groups
            if id(group) in shown and len(group.downstream) > words.MOST_NAMED
            for finding in group.downstream
        ]
        self._left_out += [
            f"{words.icon(f)} {literal(self._name(f.ref), 150)} {literal(f.message, 300)}"
            for f in sorted([*rest, *folded], key=lambda finding: finding.rank)
        ]

    def _note(self, finding: Finding) -> str:
        update = self._updates.get((finding.ref, finding.check))
        if update is None:
            return "reported separately"
        age = _age(update, self._context.now)
        notes = [f"for {age}" if age else "new"]
        if update.incident.flaps:
            notes.append(f"{len(update.incident.flaps) + 1} times in a day")
        if not update.is_current:
            seen = moment(finding.at, self._context.now, self._context.policy.calendar)
            notes.append(f"as of {seen}; not judged in this run")
        return ", ".join(notes)

    def _add_endings(self) -> None:
        order = list(Ending)
        ended = sorted(  # those that nobody heard open come first: they are all the alert there is
            self._digest.ended,
            key=lambda u: (not u.incident.owed, order.index(_ending(u)), u.finding.rank),
        )
        most, rest = ALL_SHOWN if len(ended) <= ALL_SHOWN else SHOWN_OF_MANY, []
        if ended and (self._digest.opened or self._digest.reminders):
            self._draft.add("*Ended*")
        for place, update in enumerate(ended):
            line = self._ending_line(
                update, table_link(update.finding.ref, self._name(update.finding.ref))
            )
            room = _SPARE_AFTER_ENDED + _FOR_A_TALLY * bool(self._digest.coverage)
            if place >= most or not self._draft.add(line, joins=place > 0, spare=room):
                rest.append(update)
        if rest:
            findings = [update.finding for update in rest]
            tally = words.counts_by_dataset(findings)
            self._draft.add(f"*And {len(tables_in(findings)):,} more ended:* {tally}")
            names = (literal(self._name(update.finding.ref), 150) for update in rest)
            self._left_out += map(self._ending_line, rest, names)

    def _ending_line(self, update: IncidentUpdate, name: str) -> str:
        incident, ending = update.incident, _ending(update)
        age = _age(update, incident.resolved_at or self._context.now)
        icon = "✅" if ending in (Ending.RECOVERED, Ending.READABLE) else "⚪"
        verb = ENDINGS[ending] if icon == "✅" else f"is {ENDINGS[ending]}"
        line = f"{icon} {name} {verb} ({incident.check}{f' · after {age}' if age else ''})"
        if (
            ending in (Ending.NEW_LEVEL, Ending.NOT_REPAIRED, Ending.RETIRED)
            and incident.ending_message
        ):
            line += f": {literal(incident.ending_message, 300)}"
        if self._digest.destination in incident.owed:
            line += f"\n↳ Its alert may not have reached you: {literal(incident.message, 300)}"
        if len(incident.flaps) + 1 >= FLAPS_TO_HOLD and icon == "✅":
            line += (
                f"\n↳ It flaps, so for a day a relapse is posted only if it lasts {duration(HOLD)}"
            )
        return line

    def _commands(self, worst: Finding | None) -> Iterator[str]:
        if self._left_out:
            thread = "The rest is in the thread. " if self._has_threads else ""
            yield f"{thread}For all that is failing, run `bqmeta check`."
        if worst is None or (worst.check in _OWN_CHECKS and worst.check != ACCESS):
            return
        if worst.ref.dataset == "*":  # that pattern would mute the whole project
            return
        name, span = shlex.quote(worst.table), "7d" if worst.cause is Cause.GONE else "2d"
        if mute := code(f"bqmeta mute {name} --for {span} --reason 'why'"):
            yield f"Known already? {mute}"
        can_accept = traits_of(worst.check).can_accept(worst)
        is_learned = (
            worst.check != GROWTH or not self._context.policy.settings(worst.ref).growth.uses_band
        )
        accept = code(f"bqmeta accept {name}")
        if accept and can_accept and is_learned and worst.status is Status.FAIL:
            yield f"The new normal? {accept}"


def _ending(update: IncidentUpdate) -> Ending:
    return update.incident.ending or Ending.RECOVERED


def _age(update: IncidentUpdate, until: datetime) -> str:
    minutes = round((until - update.incident.opened_at) / timedelta(minutes=1))
    return duration(timedelta(minutes=minutes)) if minutes > 0 else ""


def _sample(groups: Sequence[FindingGroup]) -> Sequence[FindingGroup]:
    """Of many, the worst few. No one kind of fault, nor one dataset, takes every place."""
    if len(groups) <= ALL_SHOWN:
        return groups
    in_dataset: Counter[object] = Counter()
    spread = []
    for place, group in enumerate(groups):
        kind = worst_first(group)[:-1]
        in_dataset[kind, group.finding.ref[:2]] += 1
        spread.append((kind, in_dataset[kind, group.finding.ref[:2]], place))
    of_kind: Counter[object] = Counter()
    picks: list[tuple[object, bool, int, int]] = []
    for kind, _, place in sorted(spread):
        of_kind[kind] += 1
        picks.append((kind[0], of_kind[kind] > SHOWN_OF_MANY // 2, len(picks), place))
    return [groups[place] for place in sorted(pick[-1] for pick in sorted(picks)[:SHOWN_OF_MANY])]


def _coverage_lines(result: RunResult, context: DigestContext) -> Iterator[str]:
    tables, datasets = count(result.watched, "table"), count(result.datasets, "dataset")
    yield f"*Now watching* {tables} in {datasets} of {words.some_of(context.policy.projects)}."
    if result.learning:
        until = learning_until(result)
        when = f", the last until about {until:%a} {until.day} {until:%b}" if until else ""
        yield (
            f"• Still learning what is normal for {count(len(result.learning), 'table')}{when}. "
            "Limits that the policy sets apply already."
        )
    if result.working:
        yield f"• Skipped, since tools make them for their own use: {by_tool(result.working)}."
    if unread := [f.table.replace(".*", "") for f in result.problems if f.check == ACCESS]:
        yield f"• Could not be read, so not watched: {words.some_of(unread)}. Run `bqmeta doctor`."
    yield "• From now on: a message when a table fails or recovers, and one reminder a day."


def _replies(lines: Sequence[str]) -> Iterator[Message]:
    done = 0
    for number in range(1, MOST_REPLIES + 1):
        draft, first = Draft(), done
        while done < len(lines) and draft.add(lines[done], joins=True, spare=200):
            done += 1
        if done == first:
            return
        if number == MOST_REPLIES and done < len(lines):
            draft.add(f"And {len(lines) - done:,} more: run `bqmeta check`.")
        yield draft.message(f"The rest, {first + 1:,} to {done:,} of {len(lines):,}")
