"""The digest as a Slack message: short enough for a phone, with the rest in a thread."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_bqmeta.destinations import finding_text as words
from airflow_bqmeta.destinations.ending_text import (
    HEADLINE_ORDER,
    age,
    ending_line,
    headline_words,
    is_good_news,
    missed_lines,
)
from airflow_bqmeta.destinations.finding_text import (
    FindingGroup,
    command_lines,
    fold,
    short_name,
    table_link,
    tables_in,
)
from airflow_bqmeta.destinations.headlines import (
    headline,
    learning_until,
    where_to_start,
    worst_first,
)
from airflow_bqmeta.destinations.message import Draft, Message, literal
from airflow_bqmeta.destinations.protocol import DigestContext
from airflow_bqmeta.incidents.news import Digest, IncidentUpdate
from airflow_bqmeta.model.findings import (
    ACCESS,
    Finding,
    RunResult,
)
from airflow_bqmeta.model.job_log import WITHOUT_JOBS
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import by_tool, count, duration, moment

ALL_SHOWN = 12  # up to this many groups, a list is shown whole
SHOWN_OF_MANY = 6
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
        self._left_out: list[str] = []  # lines for the thread

    def message(self) -> Message:
        digest, draft, context = self._digest, self._draft, self._context
        opened, reminders = self._groups(digest.opened), self._groups(digest.reminders)
        lists = {name: own for name, own in (("New", opened), ("Still open", reminders)) if own}
        if _has_error(reminders) and not _has_error(opened):
            lists = dict(reversed(lists.items()))
        first = next(iter(lists.values()), [])
        worst = first[0].finding if first else None
        title = headline(digest)
        if context.policy.name != "default":
            title += f" ({literal(context.policy.name, 100)})"
        icon = self._icon(first if first is opened else [])
        draft.add(f"{icon} *{title}*", where_to_start(first, self._name))
        draft.add(self._pause_line())
        if problem := context.events_problem:
            draft.add(f"⚠️ This may repeat, or ignore a mute, because {literal(problem, 500)}")
        for name, groups in lists.items():
            draft.add(f"*{name}*" if len(lists) > 1 else "")
            is_followed = len(lists) > 1 and groups is first
            self._add_problems(groups, _SPARE_AFTER_FIRST if is_followed else _SPARE_AFTER_PROBLEMS)
        self._add_endings()
        if digest.is_daily and not (digest.thread or digest.channel):
            draft.add(_scratch_line(context.result), small=True)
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
        if self._digest.reminders:
            return "⏳"
        if self._digest.ended:
            return "✅" if all(map(is_good_news, self._digest.ended)) else "⚪"
        return "👀"

    def _groups(self, updates: Sequence[IncidentUpdate]) -> list[FindingGroup]:
        """An upstream table already reported here is shown again, above those it explains."""
        findings = [update.finding for update in updates]
        failing = {f.table: f for f in reversed(self._context.result.problems)}
        listed = {finding.table for finding in findings}
        for finding in findings:  # the list grows, until it holds every upstream cause
            name = words.upstream_of(finding)
            source = failing.get(name or "")
            if source and name not in listed and source.channel == finding.channel:
                listed.add(source.table)
                findings.append(replace(source, owner=None))
        return sorted(fold(findings), key=worst_first)

    def _add_problems(self, groups: Sequence[FindingGroup], spare: int) -> None:
        by_dataset: dict[TableRef, list[FindingGroup]] = {}
        for group in _sample(groups):
            by_dataset.setdefault(group.finding.ref._replace(table="*"), []).append(group)
        shown: set[int] = set()
        # In a long list each owner is mentioned once, at its end.
        is_long, findings = len(groups) > ALL_SHOWN, [f for g in groups for f in g.findings]
        owners = words.mentions(words.owners_of(findings), _FOR_OWNERS)
        for dataset, of_dataset in by_dataset.items():
            heading = f"*{literal(str(dataset).replace('.*', ''), 150)}*"
            for group in of_dataset:
                lines = self._lines(group, has_owners=not is_long)
                room = spare + _FOR_A_TALLY + len(owners)
                if self._draft.add(heading, *lines, joins=not heading, spare=room):
                    heading = ""
                    shown.add(id(group))
        rest = [finding for g in groups if id(g) not in shown for finding in g.findings]
        if rest:
            self._draft.add(f"*And {len(tables_in(rest)):,} more:* {self._tally(rest)}")
            unnamed = words.owners_of(findings if is_long else rest)
            self._draft.add(words.mentions(unnamed, _FOR_OWNERS), joins=True)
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

    def _lines(self, group: FindingGroup, *, has_owners: bool) -> list[str]:
        finding = group.finding
        lines = words.group_lines(group, note=self._note(finding), has_owners=has_owners)
        update = self._updates.get((finding.ref, finding.check))
        return lines + (missed_lines(update, self._digest.address) if update else [])

    def _tally(self, findings: Sequence[Finding]) -> str:
        names = ", ".join(
            literal(self._name(ref), 80) for ref in tables_in(findings)[:_MOST_IN_A_TALLY]
        )
        is_short = len(tables_in(findings)) <= _MOST_IN_A_TALLY and len(names) < _FOR_A_TALLY - 50
        return names if is_short else words.counts_by_dataset(findings)

    def _note(self, finding: Finding) -> str:
        update = self._updates.get((finding.ref, finding.check))
        if update is None:
            return "reported separately"
        incident, now, calendar = update.incident, self._context.now, self._context.policy.calendar
        if not incident.is_open:
            return f"seen {moment(incident.opened_at, now, calendar)}; reported late"
        lasted = age(update, now)
        notes = [f"for {lasted}" if lasted else "new"]
        told = incident.told.get(self._digest.address)
        if told and told >= incident.opened_at and self._digest.address in incident.owed:
            notes.append("now worse")
        if update.incident.flaps:
            notes.append(f"{len(update.incident.flaps) + 1} times in a day")
        if not update.is_current:
            seen = moment(finding.at, now, calendar)
            notes.append(f"as of {seen}; not judged in this run")
        return ", ".join(notes)

    def _add_endings(self) -> None:
        ended = sorted(  # incidents that were never reported come first: this is their only alert
            self._digest.ended,
            key=lambda u: (
                not u.incident.is_news_to(self._digest.address),
                HEADLINE_ORDER.index(headline_words(u)),
                u.finding.rank,
            ),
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
            tally = self._tally(findings)
            self._draft.add(f"*And {len(tables_in(findings)):,} more ended:* {tally}")
            names = (literal(self._name(update.finding.ref), 150) for update in rest)
            self._left_out += map(self._ending_line, rest, names)

    def _ending_line(self, update: IncidentUpdate, name: str) -> str:
        return ending_line(update, name, self._digest.address, self._context.now)

    def _commands(self, worst: Finding | None) -> Iterator[str]:
        if self._left_out:
            thread = "The rest is in the thread. " if self._has_threads else ""
            yield f"{thread}For all that is failing, run `bqmeta check` or `bqmeta incidents`."
        if worst:
            yield from command_lines(worst, self._context.policy)

    def _pause_line(self) -> str:
        """Shown only above incidents that the first run after the pause has opened."""
        runner, context = self._context.runner, self._context
        opened = (update.incident.opened_at for update in self._digest.opened)
        if not runner.off_since or runner.daily_at not in opened:
            return ""
        since = moment(runner.off_since, context.now, context.policy.calendar)
        return (
            f"⏸️ The monitor was off for {duration(runner.daily_at - runner.off_since)}, since "
            f"{since}. These faults may have begun at any time in between."
        )


def _has_error(groups: Sequence[FindingGroup]) -> bool:
    return any(finding.severity == "error" for group in groups for finding in group.findings)


def _sample(groups: Sequence[FindingGroup]) -> Sequence[FindingGroup]:
    """The worst few of a long list. No single kind of fault or dataset takes every place."""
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
