"""bqmeta, dbt source freshness and a `tables.get` a table, on one warehouse with 50 ms of latency.

python benchmarks/scale_peers.py [--dbt PATH]

Without --dbt, it installs dbt into a temporary environment.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from pathlib import Path

from scale_bqmeta import TimedSandbox, require_right_answer, run_bqmeta
from scale_process import Usage, measure, print_table
from scale_warehouse import LAST_RECORDED_HOUR, PROJECT, Warehouse

from airflow_bqmeta._sandbox.scene import Scene

LATENCY = 0.05
DBT_PACKAGES = ("dbt-core<1.12", "dbt-bigquery")
DBT_THREADS = 4  # what `dbt init` suggests
SERIAL = """
import json, os, sys
from google.auth.credentials import AnonymousCredentials
from google.cloud.bigquery import Client
endpoint = {"api_endpoint": os.environ["BIGQUERY_EMULATOR_HOST"]}
client = Client("p", AnonymousCredentials(), client_options=endpoint)
for name in json.load(open("names.json")):
    print(client.get_table(name).modified)
"""


def install_dbt(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *DBT_PACKAGES], check=True)
    return folder / "bin/dbt"


def run_dbt(dbt: Path, url: str, names: list[str], folder: Path, *, batched: bool) -> Usage:
    """Its project is parsed beforehand, as it would be on any run but the first."""
    tables = defaultdict(list)
    for name in names:
        tables[name.split(".")[1]].append({"name": name.split(".")[2]})
    limit = {"freshness": {"error_after": {"count": 26, "period": "hour"}}}
    sources = [
        {"name": dataset, "database": PROJECT, "config": limit, "tables": own}
        for dataset, own in tables.items()
    ]
    target = {"type": "bigquery", "method": "oauth-secrets", "token": "fake", "api_endpoint": url}
    target |= {"project": PROJECT, "dataset": "dbt", "threads": DBT_THREADS}
    flags = {"send_anonymous_usage_stats": False, "bigquery_use_batch_source_freshness": batched}
    (folder / "models").mkdir(exist_ok=True)
    for file, content in {
        "models/sources.yml": {"sources": sources},
        "profiles.yml": {"peer": {"target": "t", "outputs": {"t": target}}},
        "dbt_project.yml": {"name": "peer", "profile": "peer", "flags": flags},
    }.items():
        (folder / file).write_text(json.dumps(content))
    env = {"DO_NOT_TRACK": "1", "DBT_VERSION_CHECK": "false", "BIGQUERY_EMULATOR_HOST": url}
    measure([dbt, "--no-version-check", "parse"], folder, env)
    usage = measure([dbt, "--no-version-check", "source", "freshness"], folder, env)
    results = json.loads((folder / "target/sources.json").read_text())["results"]
    if sum("max_loaded_at" in result for result in results) != len(names):
        raise SystemExit(f"dbt did not check every table:\n{usage.stdout[-3000:]}")
    return usage


def compare(dbt: Path, tables: int, folder: Path) -> None:
    with TimedSandbox() as sandbox:
        # dbt's batched query can serve one location only.
        warehouse = Warehouse(Scene(sandbox.url), tables, tables // 50, locations=("US", "US"))
        warehouse.build()
        run_bqmeta(sandbox, warehouse.advance(LAST_RECORDED_HOUR + 1), "run")
        now, names = warehouse.advance(LAST_RECORDED_HOUR + 2), warehouse.real_tables
        (folder / "names.json").write_text(json.dumps(names))
        sandbox.latency = LATENCY

        def ours() -> Usage:
            run = run_bqmeta(sandbox, now, "run")
            require_right_answer(run, warehouse)
            return run.usage

        env, rows = {"BIGQUERY_EMULATOR_HOST": sandbox.url}, []
        for name, count, contender in (
            ("bqmeta run", tables, ours),
            ("dbt", len(names), lambda: run_dbt(dbt, sandbox.url, names, folder, batched=False)),
            (
                "dbt, batched",
                len(names),
                lambda: run_dbt(dbt, sandbox.url, names, folder, batched=True),
            ),
            (
                "tables.get",
                len(names),
                lambda: measure([sys.executable, "-c", SERIAL], folder, env),
            ),
        ):
            sandbox.reset_counts()
            usage = contender()
            times = f"{usage.wall_seconds:.1f} s", f"{usage.cpu_seconds:.1f} s"
            rows.append((name, f"{count:,}", f"{len(sandbox.requests):,}", *times))
            print(*rows[-1], file=sys.stderr)
    print_table(("Tool", "Tables", "Requests", "Wall time", "CPU"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dbt", type=Path, help="the dbt program, with dbt-bigquery")
    parser.add_argument("--tables", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir()
        dbt = arguments.dbt.absolute() if arguments.dbt else install_dbt(Path(folder, "dbt"))
        compare(dbt, arguments.tables, project)


if __name__ == "__main__":
    main()
