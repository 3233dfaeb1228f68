"""`bqmeta init`."""

import sys
from dataclasses import replace

import click

from airflow_bqmeta.app.live.tables import Depth, TableReader
from airflow_bqmeta.app.policies import find_manifest, policy_schema
from airflow_bqmeta.app.zones import load_zone
from airflow_bqmeta.cli import EXIT_UNKNOWN
from airflow_bqmeta.cli.options import DEFAULT_CONFIG, Options, common_options
from airflow_bqmeta.cli.results import print_json
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.starter import SCHEMA_NAME, starter_policy


@click.command()
@common_options
def init(options: Options) -> None:
    """Look at --project, and write a short, commented policy to --config.

    Beside it goes bqmeta.schema.json, with which an editor can complete and check the keys.
    """
    path = options.config or DEFAULT_CONFIG
    if not options.projects:
        raise InputError("Name the project to watch: bqmeta init --project ID")
    if path.exists():
        raise InputError(f"{path} is already there. Move it, or name another file with --config.")
    with replace(options, config=None).session() as session:
        reader = TableReader(session, Plan(session.policy, ()), Depth.RECORD)
        snapshots = list(reader.read().values())
    for project in sorted(reader.unlisted):
        raise ServiceError(f"{project}: {reader.project_errors[project]}.")
    manifest = find_manifest(path.parent)
    text = starter_policy(session.policy, snapshots, load_zone(None).key or "UTC", manifest)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        if not (schema := path.with_name(SCHEMA_NAME)).exists():
            schema.write_text(policy_schema(), encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"{error.filename or path} could not be written: {error.strerror}."
        ) from None
    unread = [snapshot for snapshot in snapshots if snapshot.error]
    for snapshot in unread:
        click.echo(f"{snapshot.ref} {snapshot.error}", err=True)
    if options.as_json:
        print_json({"findings": [], "summary": {"config": str(path)}})
    else:
        click.echo(f"Wrote {path}. Read it, then run `bqmeta doctor`.")
        if manifest:
            click.echo(f"Found the dbt manifest {manifest}. To use it, uncomment the `dbt` line.")
    sys.exit(EXIT_UNKNOWN if unread else 0)
