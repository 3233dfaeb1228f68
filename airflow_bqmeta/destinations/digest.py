"""The digest as a Slack message: short enough for a phone, with the rest in a thread."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from airflow_bqmeta.destinations import finding_text as words
from airflow_bqmeta.destinations.ending_text import (
    HEADLINE_ORDER,
    age,
    ending_line,
    ending_words,
    fold_endings,
    headline_words,
    is_good_news,
    missed_lines,
)
from airflow_bqmeta.destinations.finding_groups import (
    ALL_SHOWN,
    SHOWN_OF_MANY,
    FindingGroup,
    groups_of,
    has_error,
    sample,
    shown_in_full,
)
from airflow_bqmeta.destinations.finding_text import (
    command_lines,
    detail_lines,
    finding_line,
    members_line,
    short_name,
    table_link,
    tables_in,
)
from airflow_bqmeta.destinations.headlines import (
    cause_in_words,
    headline,
    learning_until,
    where_to_start,
)
from airflow_bqmeta.destinations.message import Draft, Message, literal
from airflow_bqmeta.destinations.protocol import DigestContext
from airflow_bqmeta.incidents.incident import FLAP_WINDOW
from airflow_bqmeta.incidents.news import Digest, IncidentUpdate
from airflow_bqmeta.model.findings import ACCESS, Cause, Finding
from airflow_bqmeta.model.job_log import WITHOUT_JOBS
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.wording import by_tool, count, duration, moment

MOST_REPLIES = 8
# The characters that each list leaves for what follows it, so that none crowds the others out.
_SPARE_AFTER_FIRST, _SPARE_AFTER_PROBLEMS, _SPARE_AFTER_ENDED = 5_000, 3_200, 1_800
_FOR_A_TALLY = 900
_FOR_OWNERS = 2_500
_MOST_IN_A_TALLY = 25  # more are only counted, by dataset


def digest_message(digest: Digest, context: DigestContext, *, has_threads: bool) -> Message:
    return _Writer(digest, context, has_threads).message()


class _Writer:
    def __init__(self, digest: Digest, context: DigestContext, has_threads: bool) -> None:
        self._digest, self._context, self._draft = digest, context, Draft()
        self._has_threads = has_threads
        self._updates = {
            (update.finding.ref, update.finding.check): update for update in digest.updates
        }
        self._held: dict[str, list[Finding]] = defaultdict(list)
        failing = {update.incident.ref for update in (*digest.opened, *digest.reminders)}
        for update in (own for own in digest.held if own.incident.ref not in failing):
            self._held[update.incident.group].append(update.finding)
        self._led_with: FindingGroup | None = None  # its cause stands under the title
        self._left_out: list[str] = []  # lines for the thread

    def message(self) -> Message:
        digest, draft, context = self._digest, self._draft, self._context
        opened, reminders = map(groups_of, digest.by_age())
        lists = {name: own for name, own in (("New", opened), ("Still open", reminders)) if own}
        if has_error(reminders) and not has_error(opened):
            lists = dict(reversed(lists.items()))
        first = next(iter(lists.values()), [])
        title = headline(digest)
        if context.policy.name != "default":
            title += f" ({literal(context.policy.name, 100)})"
        cause = cause_in_words(first[0], context.result.graph) if first is opened else ""
        start = where_to_start(first, self._name, are_new=first is opened)
        draft.add(f"{self._icon(opened if first is opened else [])} *{title}*", start or cause)
        self._led_with = None if start or not cause else first[0]
        draft.add(self._pause_line())
        if problem := context.events_problem:
            draft.add(f"⚠️ This may repeat, or ignore a mute, because {literal(problem, 500)}")
        for name, groups in lists.items():
            draft.add(f"*{name}*" if len(lists) > 1 else "")
            is_followed = len(lists) > 1 and groups is first
            spare = _SPARE_AFTER_FIRST if is_followed else _SPARE_AFTER_PROBLEMS
            self._add_problems(groups, spare, are_new=groups is opened)
        self._add_endings()
        if digest.is_daily and not (digest.thread or digest.channel):
            draft.add(_scratch_line(context.result), small=True)
        if digest.coverage:
            draft.add(*_coverage_lines(digest.coverage, context))
        draft.add(*self._commands(first), small=True)
        if cause and first[0].origin:
            title += f". {literal(first[0].origin.words, 300)}"
        elif first:
            worst = first[0].finding
            title += f". {literal(self._name(worst.ref), 150)} {literal(worst.message, 200)}"
        return draft.message(title, tuple(_replies(self._left_out)) if self._has_threads else ())

    def _name(self, ref: TableRef) -> str:
        """With its project, where two projects' tables would look alike."""
        policy = self._context.policy
        is_clear = {*policy.projects, policy.history.project} == {ref.project}
        return short_name(ref) if is_clear or ref.dataset == "*" else str(ref)

    def _icon(self, opened: Sequence[FindingGroup]) -> str:
        if self._digest.is_urgent:
            return "🚨"
        if opened and not self._digest.is_daily and has_error(opened):
            return "🔴"
        if opened:
            return "⚠️"
        if self._digest.reminders:
            return "⏳"
        if self._digest.ended:
            return "✅" if all(map(is_good_news, self._digest.ended)) else "⚪"
        return "👀"

    def _add_problems(self, groups: Sequence[FindingGroup], spare: int, *, are_new: bool) -> None:
        # In a long list each owner is mentioned once, at its end.
        is_long, findings = len(groups) > ALL_SHOWN, [f for g in groups for f in g.findings]
        owners = words.mentions(words.owners_of(findings), _FOR_OWNERS)
        shown: set[int] = set()
        folded: list[Finding] = []
        for group in sample(groups):
            in_full = shown_in_full(group) if are_new else [group.finding]
            lines = self._lines(group, in_full, is_new=are_new, has_owners=not is_long)
            if self._draft.add(*lines, joins=bool(shown), spare=spare + _FOR_A_TALLY + len(owners)):
                shown.add(id(group))
                named = [f for f in group.findings if not any(f is own for own in in_full)]
                folded += named * (are_new and len(named) > words.MOST_NAMED)
        rest = [finding for g in groups if id(g) not in shown for finding in g.findings]
        if rest:
            self._draft.add(f"*And {len(tables_in(rest)):,} more:* {self._tally(rest)}")
            unnamed = words.owners_of(findings if is_long else rest)
            self._draft.add(words.mentions(unnamed, _FOR_OWNERS), joins=True)
        self._left_out += [
            f"{words.icon(f)} {literal(self._name(f.ref), 150)} {literal(f.message, 300)}"
            for f in sorted([*rest, *folded], key=lambda finding: finding.rank)
        ]

    def _lines(
        self, group: FindingGroup, in_full: Sequence[Finding], *, is_new: bool, has_owners: bool
    ) -> Iterator[str]:
        """A reminder repeats no job, reach or recovery statement."""
        cause = cause_in_words(group, self._context.result.graph) if is_new else ""
        yield "" if group is self._led_with else cause
        for finding in in_full:
            update = self._updates[finding.ref, finding.check]
            name, note = self._name(finding.ref), self._note(update)
            line = finding_line(finding, name, note, has_owner=has_owners)
            yield line if finding is group.finding else f"↳ {line}"
            if is_new:
                is_brief = update.has_waited and not finding.harm
                yield from detail_lines(finding, has_reach=not cause, is_brief=is_brief)
            yield from missed_lines(update, self._digest.address)
        alike = [f for f in group.alike if not any(f is own for own in in_full)]
        are_late = all(finding.cause is Cause.STALLED for finding in alike)
        mentioned = set(words.owners_of(in_full))
        for lead, members in (
            ("Also late" if are_late else "With the same cause", alike),
            (words.explains(group), group.downstream),
        ):
            owners = [owner for owner in words.owners_of(members) if owner not in mentioned]
            mentioned.update(owners)
            yield members_line(lead, members, owners * has_owners)
        incident = self._updates[group.finding.ref, group.finding.check].incident
        yield members_line("Ended so far", self._held.get(incident.group, ()))

    def _tally(self, findings: Sequence[Finding]) -> str:
        names = ", ".join(
            literal(self._name(ref), 80) for ref in tables_in(findings)[:_MOST_IN_A_TALLY]
        )
        is_short = len(tables_in(findings)) <= _MOST_IN_A_TALLY and len(names) < _FOR_A_TALLY - 50
        return names if is_short else words.counts_by_dataset(findings)

    def _note(self, update: IncidentUpdate) -> str:
        incident, now, calendar = update.incident, self._context.now, self._context.policy.calendar
        if not incident.is_open:
            return f"seen {moment(incident.opened_at, now, calendar)}{ending_words(update)}"
        lasted, told = age(update, now), incident.told_to(self._digest.address)
        notes = [f"for {lasted}" if lasted else "new"]
        if told.at and told.at >= incident.opened_at and told.owed_since:
            notes.append("now worse")
        if incident.flaps and now - incident.opened_at < FLAP_WINDOW:
            notes.append(f"{len(incident.flaps) + 1} times in a day")
        if not update.is_current:
            notes.append(f"last checked {moment(update.finding.at, now, calendar)}")
        return ", ".join(notes)

    def _add_endings(self) -> None:
        address = self._digest.address
        ended = sorted(  # incidents that were never reported come first: this is their only alert
            fold_endings(self._digest.ended),
            key=lambda own: (
                not own[0].incident.told_to(address).is_behind,
                HEADLINE_ORDER.index(headline_words(own[0])),
                own[0].finding.rank,
            ),
        )
        most = ALL_SHOWN if len(ended) <= ALL_SHOWN else SHOWN_OF_MANY
        rest: list[IncidentUpdate] = []
        if ended and (self._digest.opened or self._digest.reminders):
            self._draft.add("*Ended*")
        for place, (update, *alike) in enumerate(ended):
            ref = update.finding.ref
            line = self._ending_line(update, table_link(ref, self._name(ref)))
            others = members_line("The same for", [own.finding for own in alike])
            room = _SPARE_AFTER_ENDED + _FOR_A_TALLY * bool(self._digest.coverage)
            if place >= most or not self._draft.add(line, others, joins=place > 0, spare=room):
                rest += (update, *alike)
        if rest:
            findings = [update.finding for update in rest]
            tally = self._tally(findings)
            self._draft.add(f"*And {len(tables_in(findings)):,} more ended:* {tally}")
            names = (literal(self._name(update.finding.ref), 150) for update in rest)
            self._left_out += map(self._ending_line, rest, names)

    def _ending_line(self, update: IncidentUpdate, name: str) -> str:
        return ending_line(update, name, self._digest.address, self._context.now)

    def _commands(self, groups: Sequence[FindingGroup]) -> Iterator[str]:
        if self._left_out:
            thread = "The rest is in the thread. " if self._has_threads else ""
            yield f"{thread}For all that is failing, run `bqmeta check` or `bqmeta incidents`."
        for group in groups[:1]:
            if self._updates[group.finding.ref, group.finding.check].incident.is_open:
                yield from command_lines(group, self._context.policy)

    def _pause_line(self) -> str:
        """Shown only above incidents that the first run after the pause has opened."""
        daily, context = self._context.daily, self._context
        opened = (update.incident.opened_at for update in self._digest.opened)
        if not daily.off_since or daily.daily_at not in opened:
            return ""
        since = moment(daily.off_since, context.now, context.policy.calendar)
        return (
            f"⏸️ The monitor was off for {duration(daily.daily_at - daily.off_since)}, since "
            f"{since}. These faults may have begun at any time in between."
        )


def _scratch_line(result: RunResult) -> str:
    failing = tables_in(finding for finding in result.findings if finding.is_scratch)
    tables = count(len(failing), "scratch table")
    return f"Also, warnings on {tables}, which `bqmeta check` lists." if failing else ""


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
    if projects := words.some_of(result.without_jobs):
        yield (
            f"• The jobs of {projects} may not be read, so {WITHOUT_JOBS}. Grant "
            "`roles/bigquery.resourceViewer` there."
        )
    yield (
        "• From now on: a message when a table fails or recovers. What is only unusual, and what "
        f"is still open, comes in one summary a day, after {context.policy.summary_at:%H:%M}."
    )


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
