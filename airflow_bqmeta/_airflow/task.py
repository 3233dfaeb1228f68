"""What every operator and sensor shares: its arguments, its Connection and its reporting."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import BaseOperator

from airflow_bqmeta._airflow.compat import MAPPED_DEFAULTS
from airflow_bqmeta._airflow.connections import GoogleConnection
from airflow_bqmeta._airflow.links import CONSOLE_KEY, PAGE_LINKS, ConsoleLink
from airflow_bqmeta.model.errors import InputError

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_bqmeta.app.session import Session
    from airflow_bqmeta.model.findings import Finding
    from airflow_bqmeta.model.results import RunResult
    from airflow_bqmeta.policy.arguments import Arguments
    from airflow_bqmeta.policy.policy import Policy
    from airflow_bqmeta.report.muted import MuteFor

Config = str | PathLike[str] | Mapping[str, Any]
Names = str | Sequence[str]

POLICY_KEYS = (
    "projects",
    "timezone",
    "holidays",
    "history",
    "history_location",
    "job_project",
    "exclude",
)


class MetadataTask(BaseOperator):
    """A subclass stores its own arguments, and then calls `_check_arguments`."""

    template_fields: Sequence[str] = ("config", *POLICY_KEYS, "gcp_conn_id", "impersonation_chain")
    template_fields_renderers = {"config": "json"}  # noqa: RUF012
    operator_extra_links = (ConsoleLink(), *PAGE_LINKS)
    ui_fgcolor = "#000000"

    def __init__(
        self,
        *,
        config: Config | None = None,
        projects: Names | None = None,
        timezone: str | None = None,
        holidays: str | Mapping[str, Any] | None = None,
        history: str | None = None,
        history_location: str | None = None,
        job_project: str | None = None,
        exclude: Names | None = None,
        gcp_conn_id: str = "google_cloud_default",
        impersonation_chain: Names | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.config = str(config) if isinstance(config, PathLike) else config
        self.projects = projects
        self.timezone = timezone
        self.holidays = holidays
        self.history = history
        self.history_location = history_location
        self.job_project = job_project
        self.exclude = exclude
        self.gcp_conn_id = gcp_conn_id
        self.impersonation_chain = impersonation_chain

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        return super().partial(**{**MAPPED_DEFAULTS, **kwargs})

    def _arguments(self) -> Arguments:
        from airflow_bqmeta.policy.arguments import Arguments

        keys = {key: getattr(self, key) for key in POLICY_KEYS}
        return Arguments(self.config, keys, is_mapped=self._comes_from_mapping())

    def _check_arguments(self) -> None:
        try:
            self._arguments().validate()
        except InputError as error:
            raise InputError(f"{self._place}: {error}") from None

    def _comes_from_mapping(self) -> bool:
        """The DAG then holds the mapped operator, of which this task is one instance."""
        held = dag.task_dict.get(self.task_id, self) if (dag := self.get_dag()) else self
        return not isinstance(held, BaseOperator)

    @property
    def _place(self) -> str:
        return f"Task {self.task_id!r}"

    @property
    def _source(self) -> str:
        return f"{self.dag_id}.{self.task_id}"

    @cached_property
    def _google(self) -> GoogleConnection:
        return GoogleConnection(self.gcp_conn_id, self.impersonation_chain)

    def _policy(self) -> Policy:
        from airflow_bqmeta.app.policies import with_history_found, with_manifests
        from airflow_bqmeta.policy.idle_arguments import refuse_idle

        arguments = self._arguments()
        find_history = functools.partial(with_history_found, connect=self._google.connect)
        policy = arguments.policy(self._google.project, self._load_policy, find_history)
        arguments.refuse_other_projects(policy)
        refuse_idle(arguments.given, arguments.given, arguments.patterns, policy)
        return with_manifests(policy, self._dag_folder())

    def _dag_folder(self) -> Path:
        return Path(dag.fileloc).parent if (dag := self.get_dag()) else Path()

    def _dag_zone(self) -> str | None:
        """A gate's zone, where neither its arguments nor its policy name one."""
        name: str = dag.timezone.name if (dag := self.get_dag()) else "UTC"
        return None if name in ("UTC", "+00:00") else name

    def _load_policy(self, path: Path) -> Policy:
        """A relative path is looked for beside the DAG's file, then in the working directory."""
        from airflow_bqmeta.app.policies import load_policy

        beside = self._dag_folder() / path
        return load_policy(path if path.is_file() and not beside.exists() else beside)

    @contextmanager
    def _session(
        self, trocco_conn_id: str | None = None, policy: Policy | None = None
    ) -> Iterator[Session]:
        from airflow_bqmeta._airflow.connections import password
        from airflow_bqmeta._airflow.results import as_task_errors
        from airflow_bqmeta.app.session import Session

        with as_task_errors(self._place):
            token = password("trocco_conn_id", trocco_conn_id) if trocco_conn_id else None
            policy = policy or self._policy()
            yield Session(policy, self._google.connect, trocco_token=token, source=self._source)

    def _publish(
        self, context: Context, policy: Policy, result: RunResult, mute_for: MuteFor | None = None
    ) -> None:
        from airflow_bqmeta._airflow import publishing
        from airflow_bqmeta.model.names import TableRef
        from airflow_bqmeta.report.muted import no_mute

        self.log.info("%s", publishing.log_text(result, mute_for or no_mute))
        publishing.push_result(context["ti"], result, mute_for or no_mute)
        asked = [
            TableRef(
                pattern.literal_project or policy.projects[0],
                pattern.literal_dataset or "*",
                pattern.literal_table or "*",
            )
            for pattern in self._arguments().patterns
        ]
        places = [*(f.ref for f in result.problems[:1]), *asked, TableRef(policy.projects[0])]
        context["ti"].xcom_push(key=CONSOLE_KEY, value=places[0].console_url)


class Gate(MetadataTask):
    """A task that guards others. The OpenLineage provider, where it is set up, calls these."""

    _findings: Sequence[Finding] = ()

    def get_openlineage_facets_on_start(self) -> Any:
        from airflow_bqmeta._airflow.telemetry import lineage_of

        return lineage_of(self._arguments().named_tables(), self._findings)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """It is also asked when the task has failed."""
        return self.get_openlineage_facets_on_start()

    def _publish(
        self, context: Context, policy: Policy, result: RunResult, mute_for: MuteFor | None = None
    ) -> None:
        self._findings = result.findings
        super()._publish(context, policy, result, mute_for)
