"""A run's requests and queries to BigQuery. Each ends by the deadline, or raises BigQueryError."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from itertools import islice
from operator import call
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from airflow_bqmeta._deadline import ATTEMPTS, PATIENT_ATTEMPTS, THREADS, Deadline
from airflow_bqmeta.bigquery.connection import Connection
from airflow_bqmeta.bigquery.errors import QUEUED, BigQueryError, translated
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import DATASET_ID, PROJECT_ID, TableRef

if TYPE_CHECKING:
    from google.cloud.bigquery import DatasetReference, TableReference

T = TypeVar("T")
R = TypeVar("R")
Parameter = int | str | datetime | list[str]

PAGE_ITEMS = 1000
MAX_BYTES_BILLED = 100 * 2**30  # about $0.60; a year of 100,000 tables' history is less
QUERY_SHARE = 1 / 3  # of the time left, so that another route can follow a query that is queued
CANCEL_TIMEOUT = timedelta(seconds=20)
JOB_LABELS = {"tool": "bqmeta"}


def dataset_reference(ref: TableRef) -> DatasetReference:
    from google.cloud.bigquery import DatasetReference

    return DatasetReference(in_url(ref.project), in_url(ref.dataset))


def table_reference(ref: TableRef) -> TableReference:
    return dataset_reference(ref).table(in_url(ref.table))


def in_url(name: str) -> str:
    """The client puts a name in its URL as it is, so `orders#2` would read the table `orders`."""
    return quote(name, safe=":")


def sql_name(ref: TableRef) -> str:
    """Names cannot be query parameters, so they are checked and then quoted."""
    sound = PROJECT_ID.fullmatch(ref.project) and DATASET_ID.fullmatch(ref.dataset)
    if not sound or not ref.table or any(c in "`\\." or c < " " for c in ref.table):
        raise InputError(f"{str(ref)!r} is not a name that BigQuery allows.")
    return f"`{ref}`"


def begin(work: Callable[[], R]) -> Future[R]:
    """Each query or load takes seconds, so a run waits for as many at once as it can."""
    pool = ThreadPoolExecutor(1, "bqmeta")
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def begun(items: Iterator[T]) -> Iterator[T]:
    """The same items. The work for the first one begins now."""
    first = begin(lambda: list(islice(items, 1)))

    def every() -> Iterator[T]:
        yield from first.result()
        yield from items

    return every()


class BigQuery:
    def __init__(
        self, connection: Connection, timeout: timedelta, outer: Deadline | None = None
    ) -> None:
        self.connection, self.deadline = connection, Deadline(timeout, outer)

    def renewed(self, timeout: timedelta) -> BigQuery:
        """The same connection with a fresh deadline, for work that must follow a slow run."""
        return BigQuery(self.connection, timeout)

    def limited(self, timeout: timedelta) -> BigQuery:
        """The same connection for optional work, which may take only part of the time left."""
        return BigQuery(self.connection, timeout, self.deadline)

    def retrying(self, attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
        def translated_attempt() -> T:
            with translated():
                return attempt()

        with translated():
            return self.deadline.retrying(translated_attempt, attempts)

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call a method of Google's client, such as `Client.get_table`.

        We retry from outside. Its own `retry` would give each try the first one's timeout, and so
        could pass the deadline.
        """

        def attempt() -> T:
            timeout = self.deadline.request_seconds()
            with self.connection.client() as client:
                return method(client, *arguments, retry=None, timeout=timeout)

        return self.retrying(attempt)

    def get(self, ref: TableRef) -> Json:
        """A table's or dataset's resource."""
        from google.cloud.bigquery import Client

        if ref.table == "*":
            return self.call(Client.get_dataset, dataset_reference(ref)).to_api_repr()
        return self.call(Client.get_table, table_reference(ref)).to_api_repr()

    def find(self, ref: TableRef) -> Json | None:
        """A table's or dataset's resource, or None when it is not there."""
        try:
            return self.get(ref)
        except BigQueryError as error:
            if error.is_missing:
                return None
            raise

    def listing(self, parent: TableRef, page_size: int = PAGE_ITEMS) -> Iterator[Json]:
        """The pages that list a project's datasets, or a dataset's tables.

        Only the raw pages have each dataset's location, and the locations that did not answer.
        """

        def read_page(client: Any, token: str | None, **options: Any) -> Any:
            options |= {"page_token": token, "page_size": page_size}
            if parent.dataset == "*":
                items = client.list_datasets(in_url(parent.project), **options)
            else:
                items = client.list_tables(dataset_reference(parent), **options)
            return next(items.pages).raw_page

        yield (page := self.call(read_page, None))
        while token := page.get("nextPageToken"):
            yield (page := self.call(read_page, token))

    def get_directly(self, path: str, **params: str | int | None) -> Json:
        """A GET without the client, for what that cannot ask."""
        return self.retrying(lambda: self._send(path, params))

    def map(self, work: Callable[[T], R], items: Iterable[T], threads: int = THREADS) -> list[R]:
        with ThreadPoolExecutor(threads, "bqmeta") as pool:
            return list(pool.map(work, items))

    def together(self, *works: Callable[[], object]) -> None:
        self.map(call, works)

    def query(
        self,
        sql: str,
        location: str | None,
        *,
        share: float = QUERY_SHARE,
        is_capped: bool = True,
        **parameters: Parameter,
    ) -> Iterator[list[Any]]:
        """A SELECT's rows. The next page comes while one is used. Cells are text or None.

        A query that is not done within its `share` of the time left is cancelled. We do not use
        `Client.query_and_wait`, which adds a `jobs.get` and 14 MB to a result of several pages.
        """
        seconds = self.deadline.seconds_left() * share
        waiting = self.limited(timedelta(seconds=max(seconds, 0)))
        body = _request(sql, location, parameters, is_capped=is_capped)
        page = self.retrying(lambda: self._first_page(body, waiting.deadline))
        # One thread reads every page, since each thread keeps the memory that it has freed.
        pool = ThreadPoolExecutor(1, "bqmeta")
        try:
            while token := page.get("pageToken"):
                following = pool.submit(self._results, page, {"pageToken": token})
                yield from _cells(page)
                page = following.result()
        finally:
            pool.shutdown(wait=False)
        yield from _cells(page)

    def rows(self, table: TableRef) -> Iterator[list[Any]]:
        """All of a table, with no job and so with no queue. Times are in microseconds."""
        project, dataset, name = map(in_url, table)
        path = f"/projects/{project}/datasets/{dataset}/tables/{name}/data"
        params: dict[str, str | None] = {"formatOptions.useInt64Timestamp": "true"}
        while True:
            yield from _cells(page := self.get_directly(path, **params))
            if not page.get("pageToken"):
                return
            params["pageToken"] = page["pageToken"]

    def _first_page(self, body: Json, share: Deadline) -> Json:
        """A job that failed can only be run anew, so a retry starts from here."""

        def wait() -> dict[str, int]:
            seconds = min(self.deadline.request_seconds() / 2, max(share.seconds_left(), 0))
            return {"timeoutMs": int(seconds * 1000)}

        limit = {"jobTimeoutMs": str(max(int(self.deadline.seconds_left() * 1000), 1000))}
        path = f"/projects/{in_url(self.connection.project)}/queries"
        page = self._send(path, {}, body | limit | wait())
        try:
            while not page.get("jobComplete"):
                if share.seconds_left() < 0.01:
                    raise BigQueryError(QUEUED, "a query was not done in its share of the time")
                page = self._results(page, wait())
        except BigQueryError as error:
            if not error.is_of_job:
                self._cancel(page["jobReference"])
            raise
        if page.get("errors") and "totalRows" not in page:
            raise BigQueryError.from_proto(page["errors"][0])
        return page

    def _results(self, page: Json, params: Mapping[str, Any]) -> Json:
        """After a fault of the request, the same job is asked again."""
        job = page["jobReference"]
        path = f"/projects/{in_url(job['projectId'])}/queries/{job['jobId']}"

        def attempt() -> Json | BigQueryError:
            try:
                with translated():
                    return self._send(path, {"location": job.get("location"), **params})
            except BigQueryError as error:
                if error.is_of_job:
                    return error
                raise

        if isinstance(answer := self.retrying(attempt, PATIENT_ATTEMPTS), BigQueryError):
            raise answer
        return answer

    def _cancel(self, job: Json) -> None:
        """If this fails too, the job's own timeout ends it."""
        path = f"/projects/{in_url(job['projectId'])}/jobs/{job['jobId']}/cancel"
        renewed, place = self.renewed(CANCEL_TIMEOUT), {"location": job.get("location")}
        with suppress(BigQueryError):
            renewed.retrying(lambda: renewed._send(path, place, {}))

    def _send(self, path: str, params: Mapping[str, Any], body: Json | None = None) -> Json:
        return self.connection.send(path, params, body, self.deadline.request_seconds())


class TimeShare:
    """The part of a run's time that one kind of read may take, a batch at a time.

    The shares add up to more than the whole, so none may take the run's reserve.
    """

    def __init__(self, timeout: timedelta) -> None:
        self._left = timeout

    @contextmanager
    def of(self, bigquery: BigQuery) -> Iterator[BigQuery]:
        spare = timedelta(seconds=bigquery.deadline.seconds_to_spare())
        limited = bigquery.limited(max(min(self._left, spare), timedelta()))
        before = limited.deadline.seconds_left()
        try:
            yield limited
        finally:
            self._left -= timedelta(seconds=before - limited.deadline.seconds_left())


def _cells(page: Json) -> Iterator[list[Any]]:
    """Each row is let go as it is given."""
    rows = page.pop("rows", [])
    rows.reverse()
    while rows:
        yield [cell["v"] for cell in rows.pop()["f"]]


def _request(
    sql: str, location: str | None, parameters: Mapping[str, Parameter], *, is_capped: bool
) -> Json:
    body: Json = {"query": sql, "useLegacySql": False, "labels": JOB_LABELS}
    if is_capped:
        body["maximumBytesBilled"] = str(MAX_BYTES_BILLED)
    if location:
        body["location"] = location
    if parameters:
        body["parameterMode"] = "NAMED"
        body["queryParameters"] = [_parameter(*item) for item in parameters.items()]
    return body


def _parameter(name: str, value: Parameter) -> Json:
    from google.cloud.bigquery import ArrayQueryParameter, ScalarQueryParameter

    if isinstance(value, list):
        return ArrayQueryParameter(name, "STRING", value).to_api_repr()
    kind = {int: "INT64", str: "STRING"}.get(type(value), "TIMESTAMP")
    return ScalarQueryParameter(name, kind, value).to_api_repr()
