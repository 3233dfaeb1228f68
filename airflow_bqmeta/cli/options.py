"""The options that commands share."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from airflow_bqmeta.app.policies import load_policy, with_history_found
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import default_connection, emulator_host
from airflow_bqmeta.cli.progress import log_to_stderr, progress_bars
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.findings import CHECK_NAMES
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.plan import known_checks
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.policy.values import parse_duration, parse_instant

Command = Callable[..., None]
DEFAULT_CONFIG = Path("bqmeta.yaml")


@dataclass(frozen=True)
class Options:
    config: Path | None
    projects: tuple[str, ...]
    as_json: bool
    now: str | None

    def policy(self) -> Policy:
        if not (self.projects or self.config or DEFAULT_CONFIG.exists()):
            raise InputError(
                f"{DEFAULT_CONFIG}: there is no such file. Give --project ID to use the default "
                "policy, or --config FILE. `bqmeta init --project ID` writes a policy."
            )
        if not self.projects:
            return load_policy(self.config or DEFAULT_CONFIG)
        if self.config:
            raise InputError("Give --config or --project, not both.")
        return read_policy({"projects": list(self.projects)}, lambda path: "--project")

    @contextmanager
    def session(self, *, writes: bool = False, offline: bool = False) -> Iterator[Session]:
        """Shows progress bars until the block ends, so print results after it."""
        policy = self.policy()
        if self.now and writes and not emulator_host():
            raise InputError(
                "--now would write a false time into the history, so this command takes it only "
                "when BIGQUERY_EMULATOR_HOST is set."
            )
        now = parse_instant(self.now, policy.calendar.zone) if self.now else None
        token = os.environ.get("BQMETA_TROCCO_TOKEN")
        policy = policy if offline else with_history_found(policy, default_connection)
        with progress_bars() as progress:
            source = self.projects or (self.config or DEFAULT_CONFIG).absolute()
            yield Session(
                policy, now=now, progress=progress, trocco_token=token, source=str(source)
            )


format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="The output's format.",
)


def common_options(command: Command) -> Command:
    """Adds the options that every command takes, and passes them as its first argument."""

    @click.option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="The policy file.  [default: bqmeta.yaml]",
    )
    @click.option(
        "--project",
        multiple=True,
        metavar="ID",
        help="Watch this project with the default policy. You can repeat it.",
    )
    @format_option
    @click.option(
        "--now",
        metavar="TIME",
        help="Act as if it were this time. Commands that write take it only on an emulator.",
    )
    @click.option("-v", "--verbose", is_flag=True, help="Log more, on stderr.")
    @functools.wraps(command)
    def with_options(
        config: Path | None,
        project: tuple[str, ...],
        output_format: str,
        now: str | None,
        verbose: bool,
        **own: Any,
    ) -> None:
        log_to_stderr(verbose=verbose)
        command(Options(config, project, output_format == "json", now), **own)

    return with_options


def csv_options(command: Command) -> Command:
    """Adds the flags that settle an ambiguous CSV, and passes them as `csv`."""

    @click.option(
        "--encoding",
        default="utf-8-sig",
        metavar="NAME",
        help="The encoding of the CSV, such as cp932.",
    )
    @click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"]),
        help="How to read a date such as 01/06/26.",
    )
    @click.option(
        "--thousands",
        type=click.Choice([".", ","]),
        help="The mark between thousands, as in 250.000.",
    )
    @functools.wraps(command)
    def with_options(
        *args: Any, encoding: str, date_order: str | None, thousands: str | None, **own: Any
    ) -> None:
        command(*args, csv=CsvOptions(encoding, date_order, thousands), **own)

    return with_options


def check_names(only: Iterable[str]) -> list[str]:
    """Those that `--only` gives, once or several times, with commas between them."""
    names = [name.strip() for value in only for name in value.split(",")]
    return list(known_checks(names))


def _checks(ctx: click.Context, param: click.Parameter, only: tuple[str, ...]) -> list[str]:
    return check_names(only) or list(CHECK_NAMES)


only_option = click.option(
    "--only",
    "checks",
    multiple=True,
    callback=_checks,
    metavar="CHECKS",
    help="Run only these checks, such as growth,freshness.",
)
all_option = click.option("--all", "show_all", is_flag=True, help="List healthy findings too.")


tables_option = click.option(
    "--tables", multiple=True, metavar="PATTERN", help="Read and judge only these tables."
)
history_option = click.option(
    "--history",
    "file",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="Read the history from this file, and not from BigQuery.",
)


def duration_of(option: str, text: str) -> timedelta:
    try:
        return parse_duration(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
