"""Puts findings into groups, and chooses those that a message shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from airflow_bqmeta.incidents.groups import first_to_mend, shared_origin, worst_first
from airflow_bqmeta.incidents.news import IncidentUpdate
from airflow_bqmeta.model.findings import Cause, Finding, Origin

ALL_SHOWN = 12  # up to this many groups, a list is shown whole
SHOWN_OF_MANY = 6
MOST_IN_FULL = 3  # of a group's members that have the same kind of fault


@dataclass
class FindingGroup:
    """A finding, with those that it explains, and those that have the same cause."""

    finding: Finding
    downstream: list[Finding] = field(default_factory=list)
    alike: list[Finding] = field(default_factory=list)
    origin: Origin | None = None

    @classmethod
    def of(cls, findings: Iterable[Finding], origin: Origin | None) -> "FindingGroup":
        first, *rest = sorted(findings, key=first_to_mend)
        downstream = [own for own in rest if own.upstream and own.upstream != first.upstream]
        alike = [own for own in rest if not own.upstream or own.upstream == first.upstream]
        return cls(first, downstream, alike, origin)

    @property
    def findings(self) -> list[Finding]:
        return [self.finding, *self.alike, *self.downstream]


def fold(findings: Sequence[Finding]) -> list[FindingGroup]:
    """Put each finding under the failing source that explains it. The order is kept."""
    first = {finding.table: finding for finding in reversed(findings)}

    def source_of(finding: Finding) -> Finding:
        seen, source = {finding.table}, finding
        while (name := source.upstream or "") in first:
            if name in seen:  # tables that feed each other have no source
                return finding
            seen.add(name)
            source = first[name]
        return source

    sources = [source_of(finding) for finding in findings]
    groups = {id(source): FindingGroup(source) for source in sources}
    for finding, source in zip(findings, sources, strict=True):
        if source is not finding:
            groups[id(source)].downstream.append(finding)
    return list(groups.values())


def groups_of(updates: Sequence[IncidentUpdate]) -> list[FindingGroup]:
    members: dict[tuple[str, bool], list[IncidentUpdate]] = defaultdict(list)
    for update in updates:
        members[update.incident.group, update.incident.is_open].append(update)
    groups = (
        FindingGroup.of((u.finding for u in own), shared_origin([u.incident for u in own]))
        for own in members.values()
    )
    return sorted(groups, key=lambda group: worst_first(group.findings))


def shown_in_full(group: FindingGroup) -> list[Finding]:
    """One late table stands for the others. Any other kind of fault is shown."""
    seen: Counter[object] = Counter()
    shown = []
    graver = (own for own in group.downstream if own.harm > group.finding.harm)
    for finding in (group.finding, *group.alike, *graver):
        seen[kind := (finding.check, finding.cause, finding.severity)] += 1
        if seen[kind] <= (1 if finding.cause is Cause.STALLED else MOST_IN_FULL):
            shown.append(finding)
    return shown[: 2 * MOST_IN_FULL]


def has_error(groups: Sequence[FindingGroup]) -> bool:
    return any(finding.severity == "error" for group in groups for finding in group.findings)


def sample(groups: Sequence[FindingGroup]) -> Sequence[FindingGroup]:
    """The worst few of a long list. No single kind of fault or dataset takes every place."""
    if len(groups) <= ALL_SHOWN:
        return groups
    in_dataset: Counter[object] = Counter()
    spread, order = [], dict[object, int]()
    for place, group in enumerate(groups):
        kind = worst_first(group.findings)[0], group.finding.cause
        in_dataset[kind, group.finding.ref[:2]] += 1
        rank = order.setdefault(kind, place), in_dataset[kind, group.finding.ref[:2]]
        spread.append((rank, place, kind))
    of_kind: Counter[object] = Counter()
    picks: list[tuple[object, bool, int, int]] = []
    for _, place, kind in sorted(spread):
        of_kind[kind] += 1
        picks.append((kind[0], of_kind[kind] > SHOWN_OF_MANY // 2, len(picks), place))
    return [groups[place] for place in sorted(pick[-1] for pick in sorted(picks)[:SHOWN_OF_MANY])]
