"""One table, explained: as a check would judge it now, or as a CSV's last snapshot has it."""

from airflow_bqmeta.app.checking import judge
from airflow_bqmeta.app.live.reading import Reading
from airflow_bqmeta.app.recorded import CsvFile, latest_snapshots
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.checks.evaluate import Evaluation, evaluate
from airflow_bqmeta.model.errors import InputError, ServiceError, suggest
from airflow_bqmeta.model.findings import ACCESS, HISTORY
from airflow_bqmeta.model.names import TableRef, split_name
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.report.stories import Story, tell


def explain_table(session: Session, name: str, file: CsvFile | None = None) -> Story:
    """`name` is `[project.]dataset.table`. A shard stands for its family."""
    policy = session.policy
    project, dataset, table = split_name(name)
    if project and project not in policy.projects:
        raise InputError(f"{name!r} is not in the policy's projects: {', '.join(policy.projects)}.")
    places = [TableRef(p, dataset, table) for p in ([project] if project else policy.projects)]
    if all(policy.excludes(ref._replace(table=family_name(table))) for ref in places):
        raise InputError(f"{name!r} is not watched: the policy excludes it.")

    # Read the whole dataset, so that a mistyped name gets a suggestion.
    plan = Plan(policy, tables=[Pattern(f"{project or '*'}.{dataset}.*")])
    stories: list[Story] = []
    names: list[str] = []

    def find(_: object, evaluation: Evaluation) -> None:
        findings = evaluation.findings
        targets = {target.ref: target for target, own in findings.items() if target.live or own}
        names.extend(ref.table for ref in targets)
        for ref in places:
            family = ref._replace(table=family_name(ref.table))
            if target := targets.get(ref) or targets.get(family):
                stories.extend(tell({target: findings[target]}, policy))

    if file:
        for own in latest_snapshots(session, plan, file).datasets:
            if own.snapshot.dataset == dataset:
                find(own, evaluate(own.targets, plan.scope))
    else:
        for problem in judge(Reading(session, plan), observer=find).problems:
            if problem.check == HISTORY or (problem.check == ACCESS and not stories):
                raise ServiceError(f"{problem.table} {problem.message}")
    return _the_one(name, stories, names)


def _the_one(name: str, stories: list[Story], names: list[str]) -> Story:
    if len(stories) > 1:
        choices = " or ".join(str(story.ref) for story in stories)
        raise InputError(f"{name!r} is in more than one project. Write {choices}.")
    if not stories:
        empty = "Its dataset has no watched table; names are case-sensitive."
        hint = suggest(split_name(name)[2], names) if names else empty
        raise InputError(f"There is no table {name!r}. {hint}".strip())
    return stories[0]
