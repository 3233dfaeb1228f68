"""The finding on what a table's account owes. Damage fails for two weeks, or until repaired."""

from collections.abc import Sequence

from airflow_bqmeta.checks.account.books import STANDS
from airflow_bqmeta.checks.account.slices import DOUBLED
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.accounts import OUTSIDE_SLICES, WHOLE_TABLE, Debt, Move
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Grade, Loss, Status
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import count, moment

MOST_NAMED = 3
MOST_LISTED = 400


def owed_by(target: Target) -> list[Debt]:
    """Of any age, but for what was accepted, or what a rule lets pass."""
    now, judges = target.seconds, target.settings.growth.judges
    return [
        debt
        for debt in target.account.debts
        if debt.at > target.last_accepted and debt.due <= now and judges(is_rise=debt.owed < 0)
    ]


def standing(target: Target) -> list[Debt]:
    """A gap that the first snapshot finds may be old. An empty table never becomes normal."""
    assert target.history
    if not target.account.debts:
        return []
    now, is_empty = target.seconds, not target.history.rows
    return [
        debt
        for debt in owed_by(target)
        if now - (debt.at if debt.move is Move.GAP else debt.seen) < STANDS or is_empty
    ]


def with_damage(own: Finding, debts: Sequence[Debt], target: Target) -> Finding:
    """`own` is the finding on the latest load."""
    worst = max(debts, key=lambda debt: (debt.is_sure, debt.move is not Move.GAP, debt.seen))
    message = all_in_words(debts, target, owed_by(target))
    observed: dict[str, object] = {"rows": worst.rows, "growth": worst.rows - worst.good}
    ids = [target.period.id(debt.number) for debt in debts if debt.is_of_slice][-MOST_LISTED:]
    if own.status is Status.FAIL:
        message += "" if own.slices and set(own.slices) <= set(ids) else f"; also, {own.message}"
        ids = sorted({*ids, *own.slices})
    worst_id = target.period.id(worst.number) if worst.is_of_slice else None
    if worst_id:
        observed["partition"] = worst_id  # the one that the figures are of
    can_recover = worst.move not in (Move.GAP, Move.UNDATED_GAIN)
    last_good = target.snapshot_before(worst.first_seen) if can_recover else None
    return target.finding(
        GROWTH,
        Status.FAIL,
        message,
        observed,
        {"rows": worst.good},
        cause_of(worst),
        grade=Grade.SURE if worst.is_sure or own.is_sure_failure else Grade.UNUSUAL,
        faults=tuple(ids),
        slices=tuple(ids),
        loss=last_good and Loss(last_good, worst_id),
        lacks=own.lacks,
    )


def cause_of(debt: Debt) -> Cause:
    named = {Move.GAP: Cause.EMPTY, Move.UNDATED_GAIN: Cause.EXCESS}
    return named.get(debt.move, Cause.TRUNCATED if debt.owed > 0 else Cause.DOUBLED)


def all_in_words(debts: Sequence[Debt], target: Target, every: Sequence[Debt] = ()) -> str:
    """The sure ones and the latest are named. Where some are not, the sum is of `every` one."""
    named = sorted(sorted(debts, key=lambda debt: (debt.is_sure, debt.seen))[-MOST_NAMED:])
    debts = every if every and len(debts) > len(named) else debts
    rest, word = len(debts) - len(named), "shard" if target.family else "partition"
    more = f"; and {count(rest, f'more {word}')}, {_in_all(debts)}" if rest else ""
    return "; ".join(_in_words(debt, target) for debt in named) + more


def _in_all(debts: Sequence[Debt]) -> str:
    owed = sum(debt.owed for debt in debts)
    return f"with {count(abs(owed), 'row')} too {'few' if owed > 0 else 'many'} in all"


def _in_words(debt: Debt, target: Target) -> str:
    assert target.history
    at, now, (good, rows) = from_seconds(debt.at), target.now, (debt.good, debt.rows)
    local = target.calendar.local(at)
    is_today = local.date() == now.date()
    when = f"at {local:%H:%M}" if is_today else f"on {moment(at, now, target.calendar)}"
    if debt.number == WHOLE_TABLE:
        off = f"{abs(debt.owed):,} too {'few' if debt.owed > 0 else 'many'}"
        if debt.seen > debt.first_seen and rows:
            return f"had {count(good, 'row')}, changed again {when}, and has about {off}"
        still = "" if target.history.rows == rows else f", and it still has about {off}"
        return f"{_resized(good, rows)} {when}{still}".rstrip(",")
    if debt.number == OUTSIDE_SLICES:
        if debt.owed > 0:
            return f"lost {count(debt.owed, 'row')} {when} that no known partition accounts for"
        return f"has gained {count(-debt.owed, 'row')} outside its dated partitions, as in __NULL__"
    day = target.period.words(debt.number, now)
    if debt.move is Move.GAP:
        has = f"has only {count(rows, 'row')}" if rows else "is missing"
        return f"{day} {has}, and would usually have about {count(good, 'row')}"
    if not rows:
        return f"{day} lost all its {count(good, 'row')} {when}"
    did = "fell" if rows < good else "doubled" if _is_double(good, rows) else "rose"
    return f"{day} {did} from {good:,} to {count(rows, 'row')} {when}"


def _resized(good: int, rows: int) -> str:
    figures, share = f"from {good:,} to {count(rows, 'row')}", 1 - rows / good
    if not rows:
        return f"was emptied of its {count(good, 'row')}"
    if rows < good:
        percent = f"{min(share, 0.99):.0%}" if share >= 0.01 else "under 1%"
        return f"shrank by {percent}, {figures},"
    return f"doubled, {figures}," if _is_double(good, rows) else f"jumped {figures}"


def _is_double(good: int, rows: int) -> bool:
    return DOUBLED[0] <= rows / good < DOUBLED[1]
