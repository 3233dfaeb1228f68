"""`bqmeta config`: commands on a policy's file."""

from pathlib import Path

import click

from airflow_bqmeta.app.policies import load_policy, policy_schema
from airflow_bqmeta.cli.options import DEFAULT_CONFIG
from airflow_bqmeta.cli.tblmonit import convert, expand, shared_flags
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.report.dbt_notes import summary_of


@click.group(commands=[convert, expand])
@shared_flags
def config() -> None:
    """Validate a policy, or print its JSON Schema.

    `convert` and `expand` are only for tblmonit's files.
    """


@config.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path), metavar="[FILE]...")
@click.option(
    "--config",
    "named",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The policy file.  [default: bqmeta.yaml]",
)
def validate(files: tuple[Path, ...], named: Path | None) -> None:
    """Check a policy and its dbt manifests. Needs no credentials, and exits 0 or 2.

    Only `bqmeta doctor` can tell whether a rule matches a table.
    """
    named = named or click.get_current_context().meta.get("tblmonit.config")
    errors = []
    for file in [*files, *filter(None, [named])] or [DEFAULT_CONFIG]:
        try:
            policy = load_policy(file)
        except InputError as error:
            errors.append(str(error))
            continue
        projects, rules = count(len(policy.projects), "project"), count(len(policy.rules), "rule")
        click.echo(f"{file} is valid. It has {projects} and {rules}.")
        for manifest in policy.manifests:
            click.echo(f"{summary_of(manifest)}.")
    if errors:
        raise InputError("\n".join(errors))


@config.command()
def schema() -> None:
    """Print the policy's JSON Schema, for an editor."""
    click.echo(policy_schema(), nl=False)
