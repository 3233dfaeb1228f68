"""One loader stops, and 2,000 tables are late: how many messages, and how much CPU?

python -m benchmarks.one_cause [--tables 2000]

Each run is a real `bqmeta run` against the sandbox, with a Slack stand-in. The tables have two
weeks of daily history.
"""

import argparse
import os
import resource
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta._sandbox.slack import SlackStandIn, render

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
LAST_LOAD, MADE = datetime(2026, 6, 9, 4, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)


def write_history(file, names):
    lines = ["snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"]
    for back in range(14, 0, -1):
        at, rows = LAST_LOAD - back * DAY, 90_000 - 1_000 * back
        lines += (f"{at + HOUR},raw,{name},{MADE},{at},{rows}" for name in names)
    file.write_text("\n".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=2_000)
    names = [f"t{number}x" for number in range(parser.parse_args().tables)]
    with (
        BigQuerySandbox() as sandbox,
        SlackStandIn() as slack,
        TemporaryDirectory() as own,
    ):
        env = {"BIGQUERY_EMULATOR_HOST": sandbox.url, "BQMETA_SLACK_WEBHOOK_URL": slack.webhook_url}

        def bqmeta(*words, now):
            command = [Path(sys.executable).with_name("bqmeta"), *words, "--project", "p"]
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            done = subprocess.run(
                [*command, "--now", now.isoformat()],
                env=os.environ | env | {"NO_GCE_CHECK": "true"},
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode > 1:
                raise SystemExit(done.stderr)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

        write_history(Path(own, "past.csv"), names)
        bqmeta("history", "import", Path(own, "past.csv"), now=LAST_LOAD)
        scene = Scene(sandbox.url)
        steps = {"healthy": (0, 6), "stopped": (0, 28), "next day": (0, 54), "repaired": (2, 56)}
        for step, (days, hours) in steps.items():
            for name in names if step in ("healthy", "repaired") else ():
                written = LAST_LOAD + (hours - 1) * HOUR if days else LAST_LOAD
                scene.table(f"p.raw.{name}", 90_000 + 1_000 * days, written, MADE)
            slack.messages.clear()
            seconds = bqmeta("run", now=LAST_LOAD + hours * HOUR)
            titles = [render(message).splitlines()[0] for message in slack.messages]
            print(f"{step:9} {seconds:5.1f} CPU s  {len(titles)} message(s)  {titles}")


if __name__ == "__main__":
    main()
