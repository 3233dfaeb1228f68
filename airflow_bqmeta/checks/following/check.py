"""A table that follows its inputs is judged by them. A mismatch is damage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from airflow_bqmeta.checks.account.books import STANDS
from airflow_bqmeta.checks.following.builds import Following, following, may_follow
from airflow_bqmeta.checks.following.sources import Source, Sources
from airflow_bqmeta.checks.growth.damage import standing
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.naming import with_writer
from airflow_bqmeta.model.accounts import Debt, Mismatch
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding, Grade, Need, Status
from airflow_bqmeta.model.history import HISTORY_DAYS
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import DAY, from_seconds
from airflow_bqmeta.model.wording import about, count

DEEPEST = 100  # tables in one line of inputs; those further down may not see that theirs fail


def settle_in_order(
    found: Mapping[Target, list[Finding]],
    sources: Sources,
    finish: Callable[[Target, list[Finding]], None],
) -> None:
    """Holds the targets of one moment to their inputs, and finishes each before its users."""
    jobs = next(iter(found)).job_log if found else None
    sources.add_views(found)
    wanted, waiting = sources.every_input(jobs), {target.ref: target for target in found}

    def inputs_of(target: Target) -> Sequence[TableRef]:
        return sources.inputs(target.ref, jobs) if wanted and target.shows_data else ()

    for target, refs in _inputs_first(list(waiting), waiting, inputs_of):
        own, is_known = None, target.shows_data and target.has_history
        if is_known and (refs or target.ref in wanted):
            own = Source.of(target)
        if is_known and target.demands.learns_loads and (refs or target.account.mismatch):
            inputs = {ref: sources.tables[ref] for ref in refs if ref in sources.tables}
            follows = following(target, own, inputs) if own and may_follow(target) else None
            _hold_to_inputs(target, found[target], follows, inputs)
        finish(target, found[target])
        sources.tables.pop(target.ref, None)
        if own and target.is_watched and target.ref in wanted:
            own.failures = [f for f in found[target] if f.status is Status.FAIL and f.symptom]
            sources.tables[target.ref] = own


def _inputs_first(
    refs: Sequence[TableRef],
    waiting: dict[TableRef, Target],
    inputs_of: Callable[[Target], Sequence[TableRef]],
    depth: int = 0,
) -> Iterator[tuple[Target, Sequence[TableRef]]]:
    """A closure that called itself would be a cycle, and hold each batch until a collection."""
    for ref in refs:
        if target := waiting.pop(ref, None):
            if (inputs := inputs_of(target)) and depth < DEEPEST:
                yield from _inputs_first(inputs, waiting, inputs_of, depth + 1)
            yield target, inputs


def _hold_to_inputs(
    target: Target,
    findings: list[Finding],
    follows: Following | None,
    inputs: Mapping[TableRef, Source],
) -> None:
    place = next((n for n, finding in enumerate(findings) if finding.check == GROWTH), None)
    if place is None or not (follows or target.account.mismatch):
        return
    own, now = findings[place], target.seconds
    mismatch = _entered(target, follows) if follows else target.account.mismatch
    if mismatch and now - mismatch.until > HISTORY_DAYS * DAY:
        mismatch = None
    target.account = target.account._replace(mismatch=mismatch)
    is_owed = mismatch and mismatch.owed and mismatch.latest > target.last_accepted
    if mismatch and is_owed and now - mismatch.latest < STANDS:
        own = _of_mismatch(target, own, mismatch, follows)
    elif follows and not follows.is_apart[-1]:
        own = _of_match(target, own, follows, [inputs[ref] for ref in follows.inputs])
    if mismatch and mismatch.owed and own.status is Status.OK and not own.cause:
        if is_owed:
            message = f"{own.message}; but {_standing_in_words(target, mismatch)}"
            own = replace(own, message=message, cause=Cause.NOT_REPAIRED)
        elif now - target.last_accepted < STANDS:
            own = replace(own, cause=Cause.NEW_LEVEL)
    if follows:
        own.expected = {**(own.expected or {}), "follows": [*map(str, follows.inputs)]}
        own.following = follows
    findings[place] = own


def _entered(target: Target, follows: Following) -> Mismatch | None:
    """The account's mismatch, with the latest build. A repaired one is kept, to mark its builds."""
    known, fit, at = target.account.mismatch, follows.fit, int(follows.written[-1])
    if known and known.until >= at:
        return known
    off, miss = fit.beyond(-1), float(fit.rows[-1] - fit.predicted[-1])
    owed = known.owed if known and known.latest > target.last_accepted else 0
    margin = float(fit.high[-1] - fit.low[-1]) / 2
    if follows.is_apart[-1] and not (known and owed and off * owed > 0):
        return known
    is_standing = bool(known and owed and at - known.latest < STANDS)
    if fit.counts_held:  # each build shows all that is wrong now
        left, is_worse = -off, bool(off)
    elif known and owed and abs(owed - miss) < min(np.hypot(margin, known.slack), abs(owed)) / 2:
        left, is_worse = 0, False
    elif is_standing and off * owed > 0:
        left, is_worse = owed - off, abs(off) > abs(owed)
    else:
        is_worse = follows.is_mismatch(-1)
        left = owed * is_standing - off if is_worse else owed
    if is_worse and at > target.last_accepted and target.settings.growth.judges(is_rise=left < 0):
        since = known.since if known and is_standing else at
        slack = round(np.hypot(margin, known.slack if known and is_standing else 0))
        return Mismatch(since, at, at, round(left), slack, tuple(map(str, follows.inputs)))
    return known._replace(until=at, owed=round(left)) if known and owed and left != owed else known


def _of_mismatch(
    target: Target, own: Finding, mismatch: Mismatch, follows: Following | None
) -> Finding:
    message = _standing_in_words(target, mismatch)
    observed: dict[str, object] = {"rows": target.history and target.history.rows}
    expected: dict[str, object] = {}
    if follows and mismatch.since == follows.written[-1] and follows.fit.read[-1]:
        observed, expected = _figures(target, follows)
        rows = abs(mismatch.owed)
        said = f"{rows:,}" if follows.fit.is_exact else f"about {about(rows)}"
        wrong = "missing" if mismatch.owed > 0 else "too many"
        message = f"{_build_in_words(target, follows, 'but')}; {said} are {wrong}"
        if own.cause in (Cause.TRUNCATED, Cause.DOUBLED):
            message = f"{own.message}; it {message}"
    elif own.is_sure_failure and own.cause in (Cause.TRUNCATED, Cause.DOUBLED):
        return replace(own, is_own_fault=True)
    causes = (Cause.SHORT, Cause.EMPTY, Cause.TRUNCATED)
    causes = causes if mismatch.owed > 0 else (Cause.EXCESS, Cause.DOUBLED, Cause.DOUBLED)
    finding = target.finding(
        GROWTH,
        Status.FAIL,
        message,
        observed | {"missing": mismatch.owed},
        expected,
        own.cause if own.cause in causes else causes[0],
        own.context,
        can_accept=True,
        is_own_fault=True,
        baseline=own.baseline,
        slices=own.slices,
        faults=own.faults,
        loss=own.loss,
    )
    return (
        with_writer(finding, target)
        if follows and mismatch.latest == follows.written[-1]
        else finding
    )


def _of_match(
    target: Target, own: Finding, follows: Following, inputs: Sequence[Source]
) -> Finding:
    """What is unusual only because its input was is no fault of its own."""
    debts = standing(target)
    if own.status is not Status.FAIL or not _is_from_input(own, follows, debts):
        return own
    failures = [f for source in inputs for f in source.failures if f.symptom is own.symptom]
    if failures:
        worst = max(failures, key=lambda failure: failure.grade)
        upstream = (worst.context or {}).get("upstream", worst.table)
        context = {**(own.context or {}), "upstream": upstream}
        is_sure = worst.is_sure and worst.severity == "error"
        return replace(own, context=context, grade=own.grade if is_sure else Grade.UNUSUAL)
    left = tuple(debt for debt in target.account.debts if debt not in debts)
    target.account = target.account._replace(debts=left)
    message = _build_in_words(target, follows, "and")
    return target.finding(
        GROWTH, Status.OK, message, *_figures(target, follows), baseline=own.baseline
    )


def _is_from_input(own: Finding, follows: Following, debts: Sequence[Debt]) -> bool:
    fit = follows.fit
    moves = np.diff(fit.rows, prepend=fit.rows[0]) if fit.counts_held else fit.rows
    for seen in {debt.seen for debt in debts}:
        owed, build = sum(d.owed for d in debts if d.seen == seen), follows.seen.searchsorted(seen)
        is_build = build < len(moves) and follows.seen[build] == seen and not fit.beyond(int(build))
        if not (
            is_build and abs(owed) > fit.high[build] - fit.low[build] and moves[build] * owed < 0
        ):
            return False
    surplus = next((lack.amount for lack in own.lacks if lack.need is Need.ROWS_BACK), 0)
    if not surplus:
        return bool(debts)
    is_stale = follows.is_behind and surplus < 0
    return not is_stale and 2 * abs(fit.rows[-1] - fit.predicted[-1]) < abs(surplus)


def _figures(target: Target, follows: Following) -> tuple[dict[str, object], dict[str, object]]:
    fit, observed = follows.fit, {"rows": target.history and target.history.rows}
    growth = {} if fit.counts_held else {"growth": int(fit.rows[-1])}
    low, high = int(fit.low[-1]), int(fit.high[-1])
    limits = {"low": low, "high": high, "warn_low": low, "warn_high": high}
    return {**observed, **growth}, {"typical": round(fit.predicted[-1]), **limits}


def _build_in_words(target: Target, follows: Following, link: str) -> str:
    fit, built = follows.fit, target.calendar.local(from_seconds(int(follows.written[-1])))
    when = "" if built.date() == target.now.date() else f" on {target.moment(built)}"

    def did(rows: float, is_held: bool) -> str:
        return "had" if is_held else "added" if rows >= 0 else "lost"

    return (
        f"{did(fit.rows[-1], fit.counts_held)} {count(abs(int(fit.rows[-1])), 'row')}{when}, "
        f"{link} {follows.names}, which it follows {follows.how}, "
        f"{did(fit.read[-1], fit.input_counts_held)} {abs(round(fit.read[-1])):,}"
    )


def _standing_in_words(target: Target, mismatch: Mismatch) -> str:
    names = " and ".join(name.split(".", 1)[-1] for name in mismatch.inputs)
    return (
        f"has had about {about(abs(mismatch.owed))} rows too "
        f"{'few' if mismatch.owed > 0 else 'many'} for {names}, which it follows, since "
        f"{target.moment(from_seconds(mismatch.since))}"
    )
