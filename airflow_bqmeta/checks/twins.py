"""Hands a table's history to its twin in another dataset, where that has taken over its loads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from statistics import median_low

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import MODIFIED
from airflow_bqmeta.model.successors import TURN, find_successors, handed_over, in_turns, take_turns
from airflow_bqmeta.model.twins import MOST_TWINS, alike_datasets

RECENT = 8  # states


def hand_over(targets: Sequence[Target]) -> None:
    """Each twin keeps its own account, since it holds its own rows."""
    for twins in _twins(targets):
        histories = {dataset: own.history for dataset, own in twins.items() if own.history}
        successors = find_successors(histories)
        joined = handed_over(successors, histories)
        for pair in combinations(histories, 2) if not successors else ():
            if _one_rests(*(both := [histories[dataset] for dataset in pair])) and take_turns(both):
                old, new = sorted(pair, key=lambda name: histories[name].states[-1, MODIFIED])
                successors[old], joined[new] = new, in_turns(both)
        for dataset, history in joined.items():
            _go_on_from(history, twins[dataset])
        for old, new in successors.items():
            if twins[new].is_asked and not twins[old].demands.is_named:
                twins[old].skip_reason = f"has handed over to {new}.{twins[new].ref.table}"
                twins[old].is_ignored = True


def _one_rests(*tables: TableHistory) -> bool:
    """A quick first test, which twins that are both live or both static fail."""
    times = [table.states[-RECENT:, MODIFIED].tolist() for table in tables]
    gaps = [after - before for own in times for before, after in pairwise(own)]
    return bool(gaps) and abs(times[0][-1] - times[1][-1]) > TURN * median_low(gaps)


def _go_on_from(history: TableHistory, target: Target) -> None:
    """The partitions of a twin hold only its own loads, so its totals are judged."""
    if target.live and not target.family:
        target.states = target.loads = history.states


def _twins(targets: Sequence[Target]) -> Iterator[dict[str, Target]]:
    """Each set of them at each moment, by dataset."""
    groups = list(alike_datasets(TableRef(*place) for place in {t.ref[:2] for t in targets}))
    for places in ({ref[:2] for ref in group} for group in groups):
        found: dict[object, dict[str, Target]] = defaultdict(dict)
        for target in (t for t in targets if t.ref[:2] in places and not t.skip_reason):
            found[target.ref.table, target.now][target.ref.dataset] = target
        yield from (own for own in found.values() if 1 < len(own) <= MOST_TWINS)
