"""What a person reads at a terminal."""

import json
import subprocess
import sys

import pytest
from rich.cells import cell_len
from rich.text import Text

from tests.builders import utc

NOW = utc("2026-06-10T09:00")
NAMES = ["p.fivetran_salesforce.opportunity_field_history_archive", "p.backoffice.受注明細"]


@pytest.fixture
def shown(cli, scene, monkeypatch):
    cli.policy({"tables": "*.*", "freshness": {"by": "08:00", "max_age": "6h"}})
    for name in NAMES:
        scene.table(name, 5, utc("2026-06-08T01:00"))

    def show(columns, *args):
        for name, value in (("TTY_COMPATIBLE", "1"), ("FORCE_COLOR", "1"), ("TERM", "xterm")):
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("COLUMNS", str(columns))
        return Text.from_ansi(cli(*args, now=NOW).stdout).plain

    return show


@pytest.mark.parametrize("columns", [80, 120, 200])
def test_findings_fit_the_terminal_with_their_names_whole(shown, columns):
    text = shown(columns, "check")
    assert all(name in text for name in NAMES)
    assert max(map(cell_len, text.splitlines())) <= columns
    assert len(text.splitlines()) <= 4 * len(NAMES) + 2
    message = json.loads(shown(columns, "check", "--format", "json"))["findings"][0]["message"]
    assert message in " ".join(text.split())


def test_the_doctor_wraps_at_words(shown):
    text = shown(60, "doctor")
    assert max(map(cell_len, text.splitlines())) <= 60 and "BQMETA_SLACK_WEBHOOK_URL" in text


def test_in_a_pipe_a_finding_is_one_line(shown, cli):
    lines = cli("check", now=NOW).stdout.splitlines()
    assert [name in line and "limit is 6h" in line for name in NAMES for line in lines].count(
        True
    ) == len(NAMES)


def test_a_check_that_judged_nothing_says_so(shown, cli):
    assert "no table had its load checked" in cli("check", "--only", "load", now=NOW).stdout
    assert cli("check", now=NOW).stderr == ""


def test_a_mistyped_command_gets_the_nearest(cli):
    result = cli("chek")
    assert result.exit_code == 2 and "Did you mean 'check'?" in result.stderr


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"freshness": {"days": "weekdays"}}, "write 'business'"),
        ({"freshness": {"days": "Mon-Fri"}}, "write 'business'"),
        ({"growth": {"margin": "10%"}}, "such as 0.1 for 10%"),
    ],
)
def test_a_likely_guess_gets_the_right_spelling(cli, keys, hint):
    cli.policy({"tables": "*.*", **keys})
    assert hint in cli("check").stderr


def test_days_may_have_any_letter_case(shown, cli):
    cli.policy({"tables": "*.*", "freshness": {"by": "08:00", "days": "Business"}})
    assert cli("check", now=NOW).exit_code == 1


def test_help_gives_each_summary_whole(cli):
    assert "..." not in cli("--help").stdout.partition("Commands:")[2]


def test_a_warning_goes_to_the_stderr_that_progress_bars_put_in_place():
    program = (
        "import logging, sys\n"
        "from airflow_bqmeta.cli.progress import log_to_stderr\n"
        "log_to_stderr(verbose=False)\n"
        "sys.stderr = sys.stdout\n"
        "logging.getLogger('airflow_bqmeta.x').warning('careful')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("WARNING: careful\n", "")
