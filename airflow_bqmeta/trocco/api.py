"""TROCCO's API: the transfers that write to BigQuery, and their latest jobs."""

import json
import os
import re
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from airflow_bqmeta._deadline import ASK_FOR_MORE_TIME, THREADS, Deadline, OutOfTime
from airflow_bqmeta.model.errors import ServiceError
from airflow_bqmeta.model.jobs import Job, JobKind
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.row_values import mask_values

ADDRESS = "https://trocco.io"
ZONE = "Asia/Tokyo"  # of the API's time filters
PAGE_ITEMS = 100
MOST_TRANSFERS = 10_000
MOST_JOBS = 500  # of one transfer, in search of one that finished
LONGEST_WAIT_SECONDS = 60.0  # for the rate limit to reset

_FAILED = {"error": "TROCCO reports an error", "timeout": "it reached TROCCO's time limit"}
_RATE_LIMIT = "its rate limit is used up; check less often, or give each table its `trocco_id`"
_NOT_RUN = ("canceled", "skipped")
_CAUSE = re.compile(r"(?:Caused by|\bError): *(.+)")


class TroccoError(ServiceError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status is not None and (self.status == 0 or self.status >= 500)

    @property
    def is_about_one_item(self) -> bool:
        """400 is a connector that the API cannot describe; 403 can also mean deleted."""
        return self.status in (400, 403, 404)


class TransferTable(NamedTuple):
    project: str | None  # None when the token may not read the connection
    dataset: str
    table: str


class Trocco:
    def __init__(self, token: str, deadline: Deadline) -> None:
        import requests

        self._deadline, self._token = deadline, token.strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise TroccoError("the API key holds characters that no key has; copy it again")
        self._address = (os.environ.get("BQMETA_TROCCO_URL") or ADDRESS).rstrip("/")
        self._http = requests.Session()
        self._http.mount(self._address, requests.adapters.HTTPAdapter(pool_maxsize=THREADS))
        self._projects: dict[int, str | None] = {}
        self._refills_at = 0.0  # while the rate limit is used up

    def close(self) -> None:
        self._http.close()

    def transfers(self) -> dict[int, str]:
        """The name of each transfer that writes to BigQuery."""
        items = list(
            islice(chain.from_iterable(self._pages("/job_definitions")), MOST_TRANSFERS + 1)
        )
        if len(items) > MOST_TRANSFERS:
            raise TroccoError(f"it has over {MOST_TRANSFERS:,} transfers; give `trocco_id`s")
        return {
            item["id"]: item.get("name", "")
            for item in items
            if item.get("output_option_type") == "bigquery"
        }

    def destination(self, transfer: int, now: datetime) -> TransferTable:
        option = self._get(f"/job_definitions/{transfer}")["output_option"]
        option = option["bigquery_output_option"]
        variables = option.get("custom_variable_settings") or ()
        dataset, table = (_expand(option[key], variables, now) for key in ("dataset", "table"))
        project = self._project(option["bigquery_connection_id"])
        return TransferTable(project, dataset, table.partition("$")[0])

    def jobs(self, transfer: int, name: str, since: datetime, until: datetime) -> list[Job]:
        """The latest job that finished, and any that is still running."""
        start, end = (f"{at.astimezone(ZoneInfo(ZONE)):%Y-%m-%d %H:%M:%S}" for at in (since, until))
        path = f"/job_definitions/{transfer}/jobs"
        label = f"{transfer} ({' '.join(name.split())[:80]})" if name else str(transfer)
        jobs: list[Job] = []
        for page in islice(
            self._pages(path, start_time=start, end_time=end, time_zone=ZONE),
            MOST_JOBS // PAGE_ITEMS,
        ):
            jobs += (self._job(item, label) for item in page if item["status"] not in _NOT_RUN)
            if any(job.ended for job in jobs):
                break
        jobs.sort(key=lambda job: job.last_active)
        return [job for job in jobs if job.ended][-1:] + [job for job in jobs if not job.ended]

    def cause(self, job: Job) -> str | None:
        """The innermost error in a failed job's log, without what could be a secret or a value."""
        try:
            streams = self._get(f"/jobs/{job.id}/logs")["logs"]["streams"]
        except TroccoError:
            return None
        causes = [cause for s in streams for cause in _CAUSE.findall(s.get("content") or "")]
        if not causes:
            return None
        return mask_values(causes[-1], job.error or "")[:300].strip(" .")

    def _job(self, item: Json, label: str) -> Job:
        started = _time(item.get("started_at") or item["created_at"])
        status, finished = item["status"], item.get("finished_at")
        is_over = finished or status == "succeeded" or status in _FAILED
        failed = is_over and status != "succeeded"
        return Job(
            str(item["id"]),
            JobKind.TRANSFER,
            started,
            (_time(finished) if finished else started) if is_over else None,
            error=_FAILED.get(status, f"it ended as {status!r}") if failed else None,
            rows=item.get("transfer_record"),
            skipped=item.get("skipped_row_count"),
            page=f"{self._address}/jobs/{item['id']}",
            transfer=label,
        )

    def _project(self, connection: int) -> str | None:
        if connection not in self._projects:
            try:
                project = self._get(f"/connections/bigquery/{connection}").get("project_id")
            except TroccoError as error:
                if not error.is_about_one_item:
                    raise
                project = None
            self._projects[connection] = project
        return self._projects[connection]

    def _pages(self, path: str, **params: str) -> Iterator[list[Json]]:
        cursor = None
        while True:
            page = self._get(path, **params, limit=PAGE_ITEMS, cursor=cursor)
            yield page.get("items", [])  # an empty list is left out
            if not (cursor := page.get("next_cursor")):
                return

    def _get(self, path: str, **params: Any) -> Json:
        try:
            return self._deadline.retrying(lambda: self._once(path, params))
        except OutOfTime as error:
            raise TroccoError(f"{error}; {ASK_FOR_MORE_TIME}") from None

    def _once(self, path: str, params: Json) -> Json:
        import requests

        self._await_rate_limit()
        try:
            reply = self._http.get(
                f"{self._address}/api{path}",
                params=params,
                headers={"Authorization": f"Token {self._token}", "Accept": "application/json"},
                timeout=self._deadline.request_seconds(),
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise TroccoError(f"it could not be reached ({type(error).__name__})", 0) from None
        status, reset = reply.status_code, reply.headers.get("X-Rate-Limit-Reset", "")
        if status == 429 or reply.headers.get("X-Rate-Limit-Remaining") == "0":
            self._refills_at = float(reset) if reset.isdecimal() else time.time() + 1
        if status == 429:
            raise TroccoError(_RATE_LIMIT, 0)
        if status == 401:
            raise TroccoError("it refused the API key; make a new one in its settings", status)
        if status != 200:
            raise TroccoError(f"it answered HTTP {status} for {path}", status)
        body: Json = json.loads(reply.content, strict=False)  # names can hold raw line breaks
        return body

    def _await_rate_limit(self) -> None:
        wait = self._refills_at - time.time()
        if wait > min(LONGEST_WAIT_SECONDS, self._deadline.request_seconds()):
            raise TroccoError(_RATE_LIMIT)
        time.sleep(max(wait, 0))


def _expand(name: str, variables: Any, now: datetime) -> str:
    """Fill in custom variables. Any day will do for a date: shards are judged as a family."""
    for variable in variables:
        value = variable.get("value") or now.strftime(variable.get("format") or "")
        name = name.replace(variable["name"], value)
    return name


def _time(text: str) -> datetime:
    at = datetime.fromisoformat(text)
    return at if at.tzinfo else at.replace(tzinfo=ZoneInfo(ZONE))
