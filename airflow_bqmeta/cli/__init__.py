"""Private. The `bqmeta` command. It imports no Airflow, but for `demo`."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from airflow_bqmeta import __version__
from airflow_bqmeta.model.errors import BqmetaError, InputError, suggest

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_UNKNOWN = 1, 2, 3

# Each is in a module of this package, imported only when it is needed.
_SECTIONS = {
    "Set up": ("init", "doctor", "config", "history"),
    "Watch": ("run", "snapshot", "check", "watchdog"),
    "Look into it": ("explain", "log", "incidents", "backtest", "report", "cost"),
    "Act": ("mute", "unmute", "accept"),
    "Try it with no account": ("demo", "sandbox"),
    "Only for tblmonit's files": ("freshness",),
}
_COMMANDS = [name for names in _SECTIONS.values() for name in names]
_IN_OTHER_MODULES = {
    "snapshot": "check",
    "watchdog": "run",
    **dict.fromkeys(("mute", "unmute", "accept"), "actions"),
    "freshness": "tblmonit",
}
_LEADING_FLAGS = ("--config", "-v", "--verbose", "--debug")
# The BigQuery client imports these when it finds them. We use none.
_UNUSED_EXTRAS = (
    "pandas",
    "pyarrow",
    "db_dtypes",
    "geopandas",
    "shapely",
    "pandas_gbq",
    "tqdm",
    "google.cloud.bigquery_storage_v1",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"{__name__}.{_IN_OTHER_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name)
        # Left to itself, click cuts a summary short rather than wrap it.
        command.short_help = command.short_help or (command.help or "").partition("\n\n")[0]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl([(n, c.short_help or "") for n, c in commands.items() if c])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}. {suggest(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """tblmonit's users put these flags before the command's name; move them behind it."""
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _LEADING_FLAGS:
            at += 2 if args[at] == "--config" else 1
        return super().parse_args(ctx, [*args[at : at + 1], *args[:at], *args[at + 1 :]])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BqmetaError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_UNKNOWN)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="bqmeta")
def bqmeta() -> None:
    """Tell when a BigQuery table is late, empty, short, doubled or gone, from metadata alone.

    Exit codes: 0 healthy; 1 a check failed; 2 bad usage or input; 3 something could not be
    checked or delivered, and nothing failed.
    """


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # whatever cron's locale
    # The figures are for a steady run over 3,000 tables on two cores: see benchmarks/scale.py.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would add 11% CPU
    gc.set_threshold(50_000)  # we make next to no cycles, and the search for them would add 15%
    atexit.register(gc.freeze)  # or Python searches once more as it exits
    if not {"demo", "sandbox"} & set(sys.argv[1:2]):
        for name in _UNUSED_EXTRAS:  # they would add 30% CPU and 66 MB
            sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    bqmeta(prog_name="bqmeta")
