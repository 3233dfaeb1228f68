"""Gathers the findings on tables into a run result, and adds those on datasets and patterns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from airflow_bqmeta.checks.dataset_targets import DatasetTargets
from airflow_bqmeta.checks.evaluate import Evaluation, evaluate
from airflow_bqmeta.checks.load import failed_first_load
from airflow_bqmeta.checks.recovery import dataset_recovery, shorten
from airflow_bqmeta.checks.targets import Target, missing_target
from airflow_bqmeta.checks.together import Together
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.findings import (
    ACCESS,
    EXPIRY,
    FRESHNESS,
    GROWTH,
    INPUTS,
    LOAD,
    POLICY,
    PRESENCE,
    VIEW_CHECK,
    Finding,
    Status,
    could_not_check,
)
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult, outcome
from airflow_bqmeta.model.shards import is_family, stem_of
from airflow_bqmeta.model.snapshots import DatasetFacts, Snapshot
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.model.working_tables import is_working_dataset
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan


class Tally:
    """One moment's findings, taken a dataset at a time."""

    def __init__(self, plan: Plan, result: RunResult, jobs: JobLog | None = None) -> None:
        self._plan, self._scope, self._policy = plan, plan.scope, plan.policy
        self._result, self._jobs = result, jobs
        self.matched: set[Pattern] = set()
        self._unread: list[TableRef] = []
        self._gone: set[TableRef] = set()
        self._named: set[TableRef] = set()
        self._absent: list[TableRef] = []
        self._has_family = False
        self._together = Together(plan)

    def could_not_read(self, ref: TableRef, error: str, now: datetime) -> None:
        self._unread.append(ref)
        self._say_unreadable(ref, error, now)

    def _say_unreadable(self, ref: TableRef, error: str, now: datetime) -> None:
        error = self._scope.without_excluded(error)
        settings = self._policy.settings(ref)
        finding = could_not_check(ref, ACCESS, self._scope.calendar.local(now), error)
        routing = {key: getattr(settings, key) for key in ("owner", "channel", "runbook", "notify")}
        self._result.add([replace(finding, **routing)])

    def add(self, dataset: DatasetTargets, evaluation: Evaluation, now: datetime) -> None:
        snapshot, targets = dataset.snapshot, [t for t in dataset.targets if t.is_asked]
        self.matched |= dataset.matched
        if snapshot.error and self._is_working(snapshot.ref):
            return
        if snapshot.error:
            self.could_not_read(snapshot.ref, snapshot.error, now)
            return
        self._add_denied(snapshot, now)
        self._result.tables += sum(target.live is not None for target in targets)
        self._result.datasets += not snapshot.gone
        self._result.gone_datasets |= {snapshot.ref} if snapshot.gone else set()
        self._result.gone_tables.update(target.ref for target in targets if not target.live)
        self._result.working += dataset.working
        self._named.update(target.ref for target in targets if target.demands.is_named)
        families = (t.ref for t in targets if t.demands.is_named and is_family(t.ref.table))
        self._named.update(ref._replace(table=f"{stem_of(ref.table)}*") for ref in families)
        self._add_absent(targets)
        self._has_family |= any(target.family for target in targets)
        findings = [finding for target in targets for finding in evaluation.findings[target]]
        if snapshot.gone and findings:
            self._gone.add(snapshot.ref)
            findings = [_dataset_gone(snapshot.ref, dataset.history.facts, findings)]
        self._result.add(self._together.take(findings, targets))
        judged = (t for t in targets if self._was_judged(t, evaluation.findings[t]))
        self._result.has_judged = self._result.has_judged or any(judged)

    def _add_denied(self, snapshot: Snapshot, now: datetime) -> None:
        """A shard is reported as its family, unless only that shard was asked about."""
        errors = {}
        for name, error in snapshot.denied.items():
            names = [snapshot.ref._replace(table=own) for own in (snapshot.name_of(name), name)]
            self._named.update(names)
            if ref := next((own for own in names if self._scope.covers(own)), None):
                errors[ref] = error
        for ref, error in errors.items():
            self._say_unreadable(ref, error, now)

    def _is_working(self, dataset: TableRef) -> bool:
        """A pull request's dataset may be private, or half dropped."""
        scope = self._scope
        is_named = any(p.literal_dataset == dataset.dataset for p, _ in scope.full_names())
        is_skipped = is_working_dataset(dataset.dataset) and scope.may_skip(dataset)
        return is_skipped and not (is_named or scope.patterns)

    def add_views(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._result.add(self._together.take([finding]))
            # That its tables are there says nothing of a view's data.
            is_of_data = finding.check != VIEW_CHECK or FRESHNESS not in self._plan.checks
            self._result.has_judged |= is_of_data and _was_looked_at(finding)

    def _was_judged(self, target: Target, findings: list[Finding]) -> bool:
        """That a view is there says nothing of its data."""
        if not target.shows_data and self._plan.checks != (PRESENCE,):
            return any(finding.is_problem for finding in findings)
        is_sound = EXPIRY in target.demands.checks  # which is silent then
        return is_sound or any(map(_was_looked_at, findings))

    def add_missing(self, now: datetime) -> None:
        """Once every dataset is in: the tables that are named in full, but that none had."""
        missing = [self._target(ref, now) for ref in self._missing()]
        for own in evaluate(missing, self._scope, self._jobs).findings.values() if missing else ():
            self._result.add(own)
        self._add_absent(missing)

    def close(self, now: datetime) -> None:
        """After `add_missing`: what is said of the run as a whole."""
        now, gate, jobs = self._scope.calendar.local(now), self._plan.gate, self._jobs
        self._result.add(self._together.findings(now))
        expects_family = self._has_family or any(own.family for own in self._scope.patterns)
        if gate and "shard" in gate.keys and self._result.tables and not expects_family:
            raise InputError("shard: none of these tables is a shard family. Leave `shard` out.")
        if jobs:
            self._result.without_jobs = sorted(jobs.denied)
            self._result.add([*jobs.unread(INPUTS, now), *jobs.unread(LOAD, now)])
            firsts = (failed_first_load(self._target(ref, now), jobs) for ref in jobs.never_made)
            self._result.add(filter(None, firsts))
        self._result.add(self._idle_patterns(now))

    def refuse_silence(self, now: datetime) -> None:
        """Adds an `unknown` finding if the run judged nothing, so that it does not look healthy."""
        asked, result = self._plan.checks, self._result
        if result.has_judged or outcome(result.findings) is not Status.OK:
            return
        what = f"had its {' or '.join(asked)}" if len(asked) < 3 else "was"
        why = "is a view, is skipped or excluded, has the check off, or gives it nothing to judge"
        project, at = TableRef(self._policy.projects[0]), self._scope.calendar.local(now)
        result.add([could_not_check(project, POLICY, at, f"no table {what} checked: each {why}")])

    def _target(self, ref: TableRef, now: datetime) -> Target:
        return missing_target(ref, now, self._scope.calendar, self._plan.demands(ref, now))

    def _add_absent(self, targets: Iterable[Target]) -> None:
        """With presence left out of a run, a rule's table that is not there must not pass."""
        for target in (t for t in targets if t.demands.is_required and not t.live):
            demands = target.demands
            name = next((check for check in (FRESHNESS, GROWTH) if check in demands.checks), None)
            is_told = demands.must_exist or LOAD in demands.checks
            if name and target.settings.presence.enabled and not (is_told or self._plan.gate):
                message = f"is not there, so its {name} could not be checked"
                self._result.add([target.finding(name, Status.UNKNOWN, message)])
                self._absent.append(target.ref)

    def _missing(self) -> list[TableRef]:
        missing = []
        for pattern, name in self._scope.full_names():
            places = self._policy.places_of(pattern, name)
            if places and self._named.isdisjoint(places) and not self._is_hidden(pattern):
                missing.append(places[0])
        return [
            ref
            for ref in dict.fromkeys(missing)
            if ref._replace(table="*") not in self._gone and self._scope.covers(ref)
        ]

    def _is_hidden(self, pattern: Pattern) -> bool:
        """Whether its tables may lie where we could not look."""
        return any(
            pattern.reaches(ref.project, ref.dataset)
            or (ref.dataset == "*" and pattern.literal_project in (None, ref.project))
            for ref in self._unread
        )

    def _idle_patterns(self, at: datetime) -> Iterator[Finding]:
        plan, policy = self._plan, self._policy
        explained = set(self.matched)
        if plan.looks_for_missing or LOAD in plan.checks:  # it has said what is missing
            explained.update(p for p, name in plan.scope.full_names() if policy.places_of(p, name))
        # A caller that asks about some tables has not read enough to judge the policy's rules.
        asked = [(p, "", "error") for p in plan.scope.patterns] or [
            (pattern, f" in rule {rule.number} ({rule.origin})", "warn")
            for rule in policy.rules
            for pattern in rule.tables
        ]
        for pattern, place, severity in asked:
            named = policy.places_of(pattern, pattern.table) if pattern.is_full_name else []
            if place and named and all(map(policy.excludes, named)):
                message = f"a pattern{place} names a table that `exclude` leaves out"
                yield could_not_check(TableRef(named[0].project), POLICY, at, message, severity)
                continue
            if pattern in explained or self._is_explained(pattern):
                continue
            message = f"{pattern.text!r}{place} matches no table; names are case-sensitive"
            project = pattern.literal_project or policy.projects[0]
            ref = TableRef(project, pattern.dataset, pattern.table)
            yield could_not_check(ref, POLICY, at, message, severity)

    def _is_explained(self, pattern: Pattern) -> bool:
        return self._is_hidden(pattern) or any(map(pattern.matches, self._absent))


def _was_looked_at(finding: Finding) -> bool:
    return finding.passes or finding.status is not Status.SKIPPED


def _dataset_gone(ref: TableRef, facts: DatasetFacts, findings: list[Finding]) -> Finding:
    recovery = None if facts.is_linked else dataset_recovery(ref, facts.location, findings)
    gone = replace(
        min(findings, key=lambda finding: finding.rank),
        ref=ref,
        message=f"the dataset is gone, with its {count(len(findings), 'table')}",
        observed={"exists": False, "tables": len(findings)},
        context={"recovery": recovery} if recovery else None,
        can_accept=False,
        loss=None,
    )
    if recovery and facts.time_travel_hours:
        shorten(gone, timedelta(hours=facts.time_travel_hours))
    return gone
