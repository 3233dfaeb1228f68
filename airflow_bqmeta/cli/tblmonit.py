"""The flags that `bqmeta freshness` and `bqmeta config` take over from tblmonit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.app.tblmonit_files import load_table_list, load_zone
from airflow_bqmeta.cli.options import Command
from airflow_bqmeta.cli.progress import log_to_stderr, progress_bars
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.tblmonit.model import TableList
from airflow_bqmeta.policy.values import parse_instant, parse_zone_name

file_argument = click.argument("file", type=click.Path(path_type=Path), metavar="FILE.toml")


def _remember(ctx: click.Context, param: click.Parameter, value: Any) -> None:
    if value:
        ctx.meta[f"tblmonit.{param.name}"] = value


def _flag(name: str) -> Any:
    return click.get_current_context().meta.get(f"tblmonit.{name}")


def shared_flags(command: Command) -> Command:
    """tblmonit takes these on either side of `expand`, so they are kept in the context."""
    settings = "tblmonit's settings, with timeZone.  [default: ~/.tblmonit.yaml]"
    flags: dict[tuple[str, ...], dict[str, Any]] = {
        ("--config",): {"type": click.Path(path_type=Path), "metavar": "FILE", "help": settings},
        ("--timezone",): {"metavar": "ZONE", "help": "Overrides the settings and the system."},
        ("--now",): {"metavar": "TIME", "help": "Set the clock, in ISO 8601."},
        ("-v", "--verbose"): {"is_flag": True, "help": "Log more, on stderr."},
        ("--debug",): {"is_flag": True, "help": "The same as --verbose."},
    }
    for names, details in reversed(flags.items()):
        command = click.option(*names, callback=_remember, expose_value=False, **details)(command)
    return command


def chosen_zone() -> ZoneInfo:
    return parse_zone_name(_flag("timezone")) if _flag("timezone") else load_zone(_flag("config"))


@contextmanager
def opened(file: Path) -> Iterator[tuple[Session, TableList]]:
    log_to_stderr(verbose=bool(_flag("verbose") or _flag("debug")))
    tables, zone = load_table_list(file), chosen_zone()
    # The system's zone may have no name to write in a document.
    policy = read_policy({"projects": tables.projects}).model_copy(update={"timezone": zone})
    now = parse_instant(_flag("now"), zone) if _flag("now") else None
    with progress_bars() as progress:
        yield Session(policy, now=now, progress=progress), tables
