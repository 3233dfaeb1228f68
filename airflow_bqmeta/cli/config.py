"""`bqmeta config`: `expand` and `convert` for tblmonit's files, and `schema`."""

from pathlib import Path

import click

from airflow_bqmeta.app.policy_schema import policy_schema
from airflow_bqmeta.app.tblmonit import expand_list
from airflow_bqmeta.app.tblmonit_files import load_table_list
from airflow_bqmeta.cli.tblmonit import chosen_zone, file_argument, opened, shared_flags
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.policy.tblmonit.convert import to_yaml
from airflow_bqmeta.policy.tblmonit.expand import to_toml


@click.group()
@shared_flags
def config() -> None:
    """Expand or convert a tblmonit file, or print the policy's JSON Schema."""


@config.command()
@file_argument
@shared_flags
def expand(file: Path) -> None:
    """Print a tblmonit file with table names in place of its patterns."""
    with opened(file) as (session, tables):
        entries, problems = expand_list(session, tables)
    if problems:  # half a list would pass for the whole
        lines = (f"Could not expand {ref}: {why}" for ref, why in problems.items())
        raise ServiceError("\n".join(lines))
    click.echo(to_toml(entries), nl=False)


@config.command()
@file_argument
@shared_flags
def convert(file: Path) -> None:
    """Print a tblmonit file as a policy, with comments on where they differ. Needs no BigQuery."""
    tables, zone = load_table_list(file), chosen_zone()
    if not zone.key:
        raise InputError("This system's time zone has no name. Give one with --timezone.")
    click.echo(to_yaml(tables, zone.key), nl=False)


@config.command()
def schema() -> None:
    """Print the policy's JSON Schema, for an editor."""
    click.echo(policy_schema(), nl=False)
