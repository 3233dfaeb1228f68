"""The Airflow names that a release lets DAGs rely on. Add to them; never remove or change one."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

GOOGLE = "gcp_conn_id impersonation_chain"
TASK = f"config projects timezone holidays history history_location job_project exclude {GOOGLE}"
SURFACE = {
    "operators": {
        "BigQueryFreshnessCheckOperator": (
            f"{TASK} tables since partition severity by after days max_age shard require_change "
            "warn_after "
            "sensitivity min_rows match"
        ),
        "BigQueryGrowthCheckOperator": (
            f"{TASK} tables since partition severity method days margin direction sensitivity "
            "report_stalls min_rows"
        ),
        "BigQueryLoadCheckOperator": (
            f"{TASK} tables since partition severity job_id min_rows max_skipped_rows max_duration "
            "trocco_id trocco_conn_id"
        ),
        "BigQuerySchemaCheckOperator": f"{TASK} tables since partition severity min_rows added",
        "BigQueryMetadataSnapshotOperator": (f"{TASK}"),
        "BigQueryMonitorOperator": (
            f"{TASK} slack_conn_id slack_channel webhook_conn_id heartbeat_conn_id trocco_conn_id "
            "apprise_conn_id"
        ),
    },
    "sensors": {
        "BigQueryFreshnessSensor": (
            f"{TASK} tables since partition by after days shard deferrable max_age "
            "require_change min_rows match settle"
        ),
        "BigQueryGrowthSensor": (
            f"{TASK} tables since partition by after days shard deferrable min_rows match settle"
        ),
    },
    "triggers": {
        "BigQueryTableUpdatedTrigger": (f"table require_change poke_interval queue {GOOGLE}"),
    },
    "notifications": {
        "SlackFailureNotifier": ("slack_conn_id slack_channel context"),
        "SlackSlaMissNotifier": ("slack_conn_id slack_channel context"),
        "sla_alert": ("within slack_conn_id slack_channel default_args"),
    },
    "dag_factory": {
        "monitoring_dag": (
            "config projects schedule slack_conn_id slack_channel dag_id within dag_args"
        ),
    },
}


def arguments(thing):
    ours = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("airflow_bqmeta")]
    functions = [vars(c)["__init__"] for c in ours if "__init__" in vars(c)] or [thing]
    found = (p for function in functions for p in inspect.signature(function).parameters.values())
    return {p.name for p in found if p.name != "self" and p.kind != p.VAR_KEYWORD}


@pytest.mark.parametrize("name", SURFACE)
def test_imports_and_arguments(name):
    module = import_module(f"airflow_bqmeta.{name}")
    found = {public: arguments(getattr(module, public)) for public in module.__all__}
    assert found == {public: set(text.split()) for public, text in SURFACE[name].items()}


def test_no_private_name_of_airflows_is_used_or_overridden():
    """import-linter sees neither attributes nor Airflow's namespace packages."""
    from airflow.providers.common.compat import sdk
    from airflow.triggers.base import BaseTrigger

    import airflow_bqmeta

    theirs = {*dir(sdk.BaseSensorOperator(task_id="t")), *dir(sdk.BaseNotifier), *dir(BaseTrigger)}
    root = Path(airflow_bqmeta.__file__).parent
    text = "".join(
        file.read_text() for file in [*root.glob("*.py"), *root.glob("_airflow/**/*.py")]
    )
    ours = set(re.findall(r"(?:\.|    def |\")(_[A-Za-z]\w*)", text))
    assert "_check_arguments" in ours and ours & theirs == set()
    for file in root.rglob("*.py"):
        assert not re.search(r"(from|import) airflow\b.*[. ]_[a-z]", file.read_text()), file
