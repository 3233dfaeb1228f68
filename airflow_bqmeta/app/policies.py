"""Loads a policy, or tblmonit's table list, from wherever the user keeps it."""

import logging
import os
from collections.abc import Callable, Mapping
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import Connection
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.policy.dbt.model import Manifest
from airflow_bqmeta.policy.document import amended, read_policy, with_history
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.policy.starter import SCHEMA_NAME
from airflow_bqmeta.policy.tblmonit.model import TableList
from airflow_bqmeta.policy.tblmonit.parse import MAX_BYTES as MAX_LIST_BYTES
from airflow_bqmeta.policy.tblmonit.parse import parse_table_list
from airflow_bqmeta.policy.yaml_file import MAX_BYTES, parse_policy
from airflow_bqmeta.store.snapshots import SNAPSHOTS

Config = str | PathLike[str] | Mapping[str, Any]

log = logging.getLogger(__name__)


def load_policy(config: Config, timezone: str | None = None) -> Policy:
    """`timezone` is for a tblmonit TOML file, which has none of its own."""
    if isinstance(config, Mapping):
        return with_manifests(read_policy(config), Path())
    path = Path(config)
    if path.suffix.lower() == ".toml":
        from airflow_bqmeta.policy.tblmonit.convert import policy_of

        return policy_of(load_table_list(path), timezone)
    content = read_small_file(path, MAX_BYTES, "`bqmeta init --project ID` writes a policy.")
    return with_manifests(parse_policy(content, str(path)), path.parent)


def with_manifests(policy: Policy, folder: Path) -> Policy:
    """Reads the files that `dbt` names, unless that has been done."""
    if policy.manifests or not policy.dbt:
        return policy
    return amended(policy, [load_manifest(folder / path) for path in policy.dbt])


def load_manifest(path: Path) -> Manifest:
    from airflow_bqmeta.policy.dbt.parse import parse_manifest, refuse_oversized

    try:
        refuse_oversized(path.stat().st_size, str(path))
        return parse_manifest(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Run `dbt parse` with your production target to write the "
            "manifest, or correct `dbt` in the policy, which is relative to the policy's file."
        ) from None


def find_manifest(folder: Path) -> str | None:
    """A manifest in or just below `folder` or the working directory, relative to `folder`."""
    globs = [f"{'*/' * depth}target/manifest.json" for depth in range(3)]
    found = (path for glob in globs for top in (folder, Path()) for path in sorted(top.glob(glob)))
    return next((Path(os.path.relpath(path, folder)).as_posix() for path in found), None)


def with_history_found(policy: Policy, connect: Callable[[str], Connection]) -> Policy:
    """With no `history` key, use the project that has a history, so `projects` may be reordered."""
    if len(policy.projects) == 1 or policy.document.get("history"):
        return policy
    bigquery = BigQuery(connect(policy.job_project), policy.timeout)
    for project in policy.projects:
        ref = policy.history._replace(project=project, table=SNAPSHOTS.name)
        try:
            if bigquery.find(ref):
                return policy if project == policy.history.project else with_history(policy, ref)
        except BigQueryError as error:
            if not error.is_denied:  # to go on could begin a second history
                raise ServiceError(f"{ref} could not be looked for: {error}") from None
    return policy


def load_table_list(path: Path) -> TableList:
    tables = parse_table_list(read_small_file(path, MAX_LIST_BYTES), str(path))
    for warning in tables.warnings:
        log.warning("%s", warning)
    return tables


def read_small_file(path: Path, limit: int, if_missing: str = "Check its path.") -> bytes:
    """Reads at most one byte over the limit, which is enough to refuse a huge file."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. {if_missing}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def policy_schema() -> str:
    return (files("airflow_bqmeta.policy") / SCHEMA_NAME).read_text(encoding="utf-8")
