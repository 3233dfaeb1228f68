"""Groups: the incidents that have one cause. Where the evidence is thin, there are two groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.incidents.incident import NOTICES, Incident
from airflow_bqmeta.lineage.reach import Reach
from airflow_bqmeta.model.findings import INPUTS, LOAD, NO_NEW_DATA, Cause, Finding, Origin, Status
from airflow_bqmeta.model.time import HOUR

# The worst first: lost data, then wrong data that looks fresh, then late data.
CAUSE_WORDS: dict[Cause | None, str] = {
    Cause.GONE: "gone",
    Cause.TRUNCATED: "truncated",
    Cause.DOUBLED: "doubled",
    Cause.EMPTY: "empty",
    Cause.SHORT: "short",
    Cause.STALLED: "late",
    Cause.EXCESS: "oversized",
}
_CAUSE_ORDER = {cause: place for place, cause in enumerate(CAUSE_WORDS)}


class Grouping:
    """Finds the group of each incident that is new, or has become worse."""

    def __init__(self, staying: Iterable[Incident], policy: str, now: datetime) -> None:
        """`staying` are the open incidents that keep their groups."""
        self._policy, self._now = policy, now
        self._by_origin: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)  # by the hour
        self._by_table: dict[str, dict[tuple[bool, bool], str]] = defaultdict(dict)
        self._sources: dict[str, set[str | None]] = defaultdict(set)  # of each group's members
        for incident in sorted(staying, key=lambda incident: incident.opened_at):
            self._add(incident, incident.group, is_news=False)
        self._begun: set[str] = set()

    def place(self, incident: Incident) -> str:
        """Give sources before the tables that they explain."""
        upstream = (incident.context or {}).get("upstream")
        is_own = incident.group and self._sources[incident.group] <= {incident.table}
        group = (
            self._of_source(upstream or "")
            or next(self._sharing(incident), None)
            or (incident.group if is_own else None)
        )
        if not group:
            group = fingerprint(self._policy, incident.table, incident.check, self._now.timestamp())
            self._begun.add(group)
        self._add(incident, group, is_news=group in self._begun)
        return group

    def _of_source(self, table: str) -> str | None:
        """The group of its gravest failure."""
        groups = self._by_table.get(table)
        return groups[max(groups)] if groups else None

    def _sharing(self, incident: Incident) -> Iterator[str]:
        for name, at, *_ in _origins(incident, is_news=True):
            for hour in range(at // HOUR - 1, at // HOUR + 2):
                near = self._by_origin.get((name, hour), {})
                yield from (group for time, group in near.items() if abs(time - at) < HOUR)

    def _add(self, incident: Incident, group: str, *, is_news: bool) -> None:
        for name, at, *_ in _origins(incident, is_news=is_news):
            self._by_origin[name, at // HOUR].setdefault(at, group)
        if incident.has_failed:
            weight = incident.check not in NOTICES, incident.severity == "error"
            self._by_table[incident.table][weight] = group
        self._sources[group].add(incident.upstream)


def _origins(incident: Incident, *, is_news: bool) -> Iterator[Origin]:
    yield from incident.origins
    if incident.cause in NO_NEW_DATA or incident.check in (LOAD, INPUTS):
        yield Origin(f"no new data in {incident.table}")
    if is_news:  # these join only groups that begin in this run
        if incident.status is Status.UNKNOWN:
            yield Origin(f"no {incident.check} in {incident.ref.project}")
        if incident.cause == Cause.GONE:
            yield Origin(f"gone from {incident.ref[:2]}")


def reach_of(finding: Finding) -> Reach:
    return Reach(*((finding.context or {}).get(key, 0) for key in Reach._fields))


def first_to_mend(finding: Finding) -> tuple[object, ...]:
    """Sorts a group's members: its cause before what that explains, and then by reach."""
    return bool(finding.upstream), finding.rank[:2], *_by_reach(finding)


def worst_first(members: Sequence[Finding]) -> tuple[object, ...]:
    """Sorts groups by severity, and then by reach. `members` are in the order above."""
    reach = tuple(-count for count in max(map(reach_of, members)))
    severity = min((finding.rank[:2], finding.is_scratch) for finding in members)
    return severity, reach, members[0].ref.table != "*", -len(members), _by_reach(members[0])


def _by_reach(finding: Finding) -> tuple[object, ...]:
    cause = _CAUSE_ORDER.get(finding.cause, len(_CAUSE_ORDER))
    return tuple(-count for count in reach_of(finding)), cause, finding.rank


def shared_origin(members: Sequence[Incident]) -> Origin | None:
    """Of those that can be put in words, the one that most members have, if several do."""
    named = [origin for incident in members for origin in incident.origins if origin.words]
    counts = Counter(origin.name for origin in named)
    best = max(named, key=lambda origin: (counts[origin.name], origin.at), default=None)
    return best if best and counts[best.name] > 1 else None
