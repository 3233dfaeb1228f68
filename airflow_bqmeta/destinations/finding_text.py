"""How a finding reads in Slack, in the digest and in a task's failure alike."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any

from airflow_bqmeta.destinations.finding_groups import FindingGroup
from airflow_bqmeta.destinations.message import RUNBOOK, code, link, literal, mention
from airflow_bqmeta.incidents.commands import (
    accept_command,
    can_accept,
    can_mute,
    mute_command,
    mute_stop_command,
)
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.wording import count, listed, reach_in_words
from airflow_bqmeta.policy.policy import Policy

MOST_NAMED = 5  # in a list of names

_NEED_REPAIR = (Cause.TRUNCATED, Cause.DOUBLED, Cause.EMPTY)  # so we do not suggest accepting them


def short_name(ref: TableRef) -> str:
    """The name without its project, unless it names a whole project."""
    return f"project {ref.project}" if ref.dataset == "*" else f"{ref.dataset}.{ref.table}"


def table_link(ref: TableRef, name: str | None = None) -> str:
    return link(ref.console_url, literal(name or short_name(ref), 150))


def icon(finding: Finding) -> str:
    if finding.status is Status.UNKNOWN:
        return "❓"
    return "🔴" if finding.severity == "error" else "🟡"


def owners_of(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.owner for finding in findings if finding.owner))


def mentions(owners: Sequence[str], room: int) -> str:
    """As many as fit. Those that Slack notifies come first."""
    words = sorted(map(mention, owners), key=lambda word: not word.startswith("<"))
    fitting = sum(total <= room for total in accumulate(len(word) + 1 for word in words))
    rest = [f"and {count(len(words) - fitting, 'more owner')}"] * (fitting < len(words))
    return " ".join([*words[:fitting], *rest])


def some_of(names: Sequence[str], most: int = MOST_NAMED) -> str:
    return listed([literal(name, 80) for name in names[:most]], len(names), most)


def tables_in(findings: Iterable[Finding]) -> list[TableRef]:
    return list(dict.fromkeys(finding.ref for finding in findings))


def counts_by_dataset(findings: Iterable[Finding], most: int = 12) -> str:
    counts = Counter(
        ref.dataset if ref.dataset != "*" else ref.project for ref in tables_in(findings)
    )
    named = [f"{literal(name, 60)} {n:,}" for name, n in counts.most_common(most)]
    if rest := counts.most_common()[most:]:
        named.append(f"{sum(n for _, n in rest):,} in {count(len(rest), 'other dataset')}")
    return " · ".join(named)


def finding_line(finding: Finding, name: str, note: str = "", *, has_owner: bool = True) -> str:
    job = (finding.context or {}).get("job") or {}
    seen = finding.message.removesuffix(f" ({job.get('url')})")  # the job's own line links to it
    what = f"{icon(finding)} {table_link(finding.ref, name)} {literal(seen, 500)}"
    aside = " · ".join(filter(None, (literal(finding.check, 30), note)))
    owner = mention(finding.owner) if has_owner else ""
    runbook = link(finding.runbook, RUNBOOK) if finding.runbook else ""
    return f"{what} ({aside}) {' · '.join(filter(None, (owner, runbook)))}".rstrip()


def members_line(lead: str, members: Sequence[Finding], owners: Sequence[str] = ()) -> str:
    names = some_of([short_name(ref) for ref in tables_in(members)])
    return f"↳ {lead}: {names} {mentions(owners, 1_000)}".rstrip() if members else ""


def explains(group: FindingGroup) -> str:
    return f"Explains {count(len(tables_in(group.downstream)), 'table')} downstream"


def detail_lines(
    finding: Finding, *, has_reach: bool = True, is_brief: bool = False
) -> Iterator[str]:
    context = finding.context or {}
    if finding.upstream:
        source = finding.upstream.removeprefix(f"{finding.ref.project}.")
        yield f"↳ Likely cause: {literal(source, 150)}"
    if has_reach and not is_brief and (reach := _reach(finding)):
        yield f"↳ Reaches {reach}"
    if not is_brief and (job := context.get("job")):
        yield _job_line(job)
    if recovery := context.get("recovery"):
        yield _recovery_line(recovery)


def exposure_links(findings: Iterable[Finding]) -> list[str]:
    exposures = (own for f in findings for own in (f.context or {}).get("exposures", ()))
    return [*dict.fromkeys(link(own.get("url"), literal(own["name"], 80)) for own in exposures)]


def _reach(finding: Finding) -> str:
    context, home = finding.context or {}, f"{finding.ref.project}."
    views = [literal(name.removeprefix(home), 80) for name in context.get("views", ())]
    return reach_in_words(context, exposure_links([finding]), views)


def _job_line(job: Mapping[str, Any]) -> str:
    parts = [f"↳ Job {link(job.get('url'), literal(job.get('id') or 'details', 80))}"]
    for key, label in (("user", "run by"), ("dag", "DAG"), ("task", "task")):
        if job.get(key):
            parts.append(f"{label} {literal(job[key], 80)}")
    return ", ".join(parts)


def _recovery_line(recovery: Mapping[str, Any]) -> str:
    until = ""
    if recovery.get("until"):
        until = f", until {stamp(datetime.fromisoformat(recovery['until']))}"
    statement = code(recovery["statement"]) or "see `bqmeta check --format json`"
    return f"↳ To get the last good state back{until}: {statement}"


def stamp(at: datetime) -> str:
    """`Tue 9 Jun 06:08 UTC+09:00`, for where the policy's zone is not at hand."""
    return f"{at:%a} {at.day} {at:%b %H:%M %Z}".strip()


def command_lines(group: FindingGroup, policy: Policy) -> Iterator[str]:
    finding, is_stop = group.finding, group.origin and group.origin.is_stop and group.alike
    command = mute_stop_command if is_stop and finding.cause is Cause.STALLED else mute_command
    if can_mute(finding) and (mute := code(command(finding, policy))):
        yield f"Already known? {mute}"
    may_be_fine = can_accept(finding) and finding.cause not in _NEED_REPAIR
    if may_be_fine and (accept := code(accept_command(finding, policy))):
        question = "The new normal?" if finding.check == GROWTH else "On purpose?"
        yield f"{question} {accept}"
