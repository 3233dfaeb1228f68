"""What a digest leads with: its counts, its worst groups, and where to start."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, timedelta

from airflow_bqmeta.destinations.ending_text import HEADLINE_ORDER, headline_words
from airflow_bqmeta.destinations.finding_groups import FindingGroup
from airflow_bqmeta.destinations.finding_text import exposure_links, table_link, tables_in
from airflow_bqmeta.destinations.message import literal
from airflow_bqmeta.incidents.groups import CAUSE_WORDS
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.incidents.news import Digest
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.counts import Counts
from airflow_bqmeta.model.findings import Cause, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.wording import count, reach_in_words

MANY = 5  # this many faults of one kind probably have one cause


def headline(digest: Digest) -> str:
    """Plain text, with no name in it."""
    if any(update.incident.check == WATCHDOG for update in digest.updates):
        return _watchdog_headline(digest)
    new, older = digest.by_age()
    parts = Counts.of([update.finding for update in new]).in_words()
    if still_open := len(tables_in(update.finding for update in older)):
        parts.append(f"{still_open:,} still open")
    for words in HEADLINE_ORDER:
        if ended := tables_in(u.finding for u in digest.ended if headline_words(u) == words):
            parts.append(f"{len(ended):,} {words}")
    if digest.coverage:
        parts.append(f"now watching {count(digest.coverage.watched, 'table')}")
    is_summary = digest.is_daily and not (digest.thread or digest.is_urgent)
    return f"BigQuery{' daily summary' * is_summary}: {', '.join(parts)}"


def _watchdog_headline(digest: Digest) -> str:
    if digest.ended:
        return "BigQuery monitoring is running again"
    if digest.updates[0].finding.status is Status.UNKNOWN:
        return "BigQuery monitoring may have stopped"
    return f"BigQuery monitoring {'has' if digest.opened else 'is still'} stopped"


def cause_in_words(group: FindingGroup, graph: Graph | None) -> str:
    """`The loader of crm stopped after Tue 08:19. 6 tables are late; 2 tables depend on them.`"""
    own = [group.finding, *group.alike]
    if not group.origin or len(tables := tables_in(own)) < 2:
        return ""
    are = "late" if all(finding.cause is Cause.STALLED for finding in own) else "affected"
    counts = graph.reach(*tables)._asdict() if graph else {}
    reach = reach_in_words(counts, exposure_links(own))
    verb = "depends" if sum(counts.values()) == 1 else "depend"
    depend = f"; {reach} {verb} on them" if reach else ""
    return f"{literal(group.origin.words, 300)}. {len(tables):,} tables are {are}{depend}."


def where_to_start(
    groups: Sequence[FindingGroup], name: Callable[[TableRef], str], *, are_new: bool
) -> str:
    """`groups` come worst first. Only faults that began together may have one cause."""
    if len(tables_in(group.finding for group in groups)) < 2:
        return ""
    first, downstream = groups[0].finding, tables_in(groups[0].downstream)
    why = f", which is {CAUSE_WORDS[first.cause]}" if first.cause in CAUSE_WORDS else ""
    if downstream:
        why = f", which explains {len(downstream):,} of the others"
    start = f"Start with {table_link(first.ref, name(first.ref))}{why}."
    cause, number = Counter(group.finding.cause for group in groups).most_common(1)[0]
    if not are_new or cause not in CAUSE_WORDS or number < max(MANY, len(groups) / 2):
        return start
    alike = tables_in(f for group in groups for f in group.findings if f.cause is cause)
    datasets = {ref[:2] for ref in alike}
    place = literal(alike[0].dataset, 80) if len(datasets) == 1 else count(len(datasets), "dataset")
    shared = f"{len(alike):,} tables in {place} are {CAUSE_WORDS[cause]} at once"
    return f"{start} {shared}, so look for one cause, such as their scheduler."


def learning_until(result: RunResult) -> date | None:
    days = max(result.learning.values(), default=0)
    return result.at.date() + timedelta(days=days) if days else None
