"""A loopback stand-in for BigQuery's REST API. See docs/reference/sandbox.md."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict
from datetime import datetime
from typing import Any

from airflow_bqmeta._sandbox import faults
from airflow_bqmeta._sandbox.backend import Backend
from airflow_bqmeta._sandbox.calls import Call, RecordedQuery, RecordedRequest, identify
from airflow_bqmeta._sandbox.database import Database
from airflow_bqmeta._sandbox.errors import ApiError
from airflow_bqmeta._sandbox.scene import epoch_ms
from airflow_bqmeta._sandbox.server import CutConnection, Json, LoopbackServer, Reply, Request
from airflow_bqmeta._sandbox.store import ProjectSettings

_CONTROL = "/_sandbox/"
_SETTINGS = ("latency", "page_size", "max_union", "unreachable", "record_replies", "hang_seconds")


def _of_store(name: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """A setting that lives in the store, so that a reset forgets it."""
    return property(
        lambda self: getattr(self._backend.store, name),
        lambda self, value: setattr(self._backend.store, name, convert(value)),
    )


class BigQuerySandbox(LoopbackServer):
    """Point a client at `url`, with anonymous credentials. It starts empty."""

    page_size = _of_store("page_size")  # the most entries or rows in any page
    max_union = _of_store("max_union")  # a union of more SELECTs is "too complex"
    unreachable = _of_store("unreachable", set)  # locations that listings skip, and that give 503

    def __init__(self, port: int = 0, host: str = "127.0.0.1") -> None:
        super().__init__(port, host)
        self.requests: list[RecordedRequest] = []
        self.queries: list[RecordedQuery] = []
        self._database = Database()
        self._lock = threading.RLock()  # held for the work, never for latency or a hang
        self._arrival_lock = threading.Lock()
        self._query_worker = ThreadPoolExecutor(1, "sandbox")
        self.reset()

    def reset(self) -> None:
        """Forget everything: data, jobs, counts, faults, rights, the clock and the settings."""
        with self._lock:
            self._database.clear()
            self._backend = Backend(self._database, self.queries)
            self._faults: list[faults.Fault] = []
            self._running: dict[str, Future[Reply]] = {}  # by job id
            self.latency = 0.0
            self.record_replies = False
            self.before_request: Callable[[RecordedRequest], object] | None = None
            self.reset_counts()
            self.clear_faults()

    def reset_counts(self) -> None:
        self.requests.clear()
        self.queries.clear()

    def clear_faults(self) -> None:
        self._faults.clear()
        self.release_hangs()

    def stop(self) -> None:
        super().stop()
        with self._lock:
            self._database.close()
            self._backend = Backend(self._database, self.queries)

    @property
    def bytes_billed(self) -> int:
        return sum(query.bytes_billed for query in self.queries)

    def keep_past(self) -> None:
        """From now on, allow time travel, and show deleted datasets in a region's views."""
        self._backend.store.time_travel = True

    def set_clock(self, now: datetime | None) -> None:
        """Stop the clock at `now`; `None` gives the real time back."""
        self._backend.store.clock = None if now is None else epoch_ms(now)

    def set_project(
        self,
        project: str,
        time_zone: str = "UTC",
        needs_key_in: Iterable[str] = (),
        reserved_in: Iterable[str] = (),
    ) -> None:
        """Its `default_time_zone`, and the locations where it lacks a key or has a reservation."""
        settings = ProjectSettings(time_zone, tuple(needs_key_in), tuple(reserved_in))
        self._backend.store.projects[project] = settings

    def deny(self, project: str, dataset: str | None = None, right: str | None = None) -> None:
        """Take away one permission, or all. `dataset` may be `dataset.table`, as by a deny policy.

        A setting for a dataset overrides the one for its project.
        """
        self._backend.store.grant(project, dataset, right, allowed=False)

    def allow(self, project: str, dataset: str | None = None, right: str | None = None) -> None:
        self._backend.store.grant(project, dataset, right, allowed=True)

    def inject(
        self,
        kind: int | str,
        *,
        at: int | None = None,
        match: str | None = None,
        times: int | None = 1,
    ) -> faults.Fault:
        """Make `times` requests fail (`None`: for ever). The fault's `fired` counts them.

        :param at: Begin with the nth matching request from now; 1 is the next.
        :param match: A substring of the API method's id, the path or the SQL.
        """
        fault = faults.Fault(str(kind), at or 1, match or "", times)
        self._faults.append(fault)
        return fault

    def handle(self, request: Request) -> Reply:
        try:
            if request.path.startswith(_CONTROL):
                return self._control(request)
            call = identify(request)
        except ApiError as error:
            return error.reply()
        record = call.record
        with self._arrival_lock:
            backend = self._backend  # a request that outlives a reset must not touch the new one
            self.requests.append(record)
            record.fault = faults.strike(self._faults, record)
        if self.before_request:
            self.before_request(record)
        if self.latency:
            time.sleep(self.latency)
        reply = self._answer(backend, call)
        record.status = reply.status
        if self.record_replies:
            record.reply = reply.body
        return reply

    def _answer(self, backend: Backend, call: Call) -> Reply:
        fault = call.record.fault
        if fault in faults.REFUSALS:
            return ApiError(*faults.REFUSALS[fault]).reply()
        if fault == "hang":
            self.hang()
        if fault == "cut":
            raise CutConnection
        reply = self._work(backend, call) if fault else self._work_for_a_while(backend, call)
        if fault == "reply_lost":
            raise CutConnection
        if self._is_queued(backend, reply):
            self.pause(int((call.body or call.params).get("timeoutMs", 10_000)) / 1000)
        return reply

    def _is_queued(self, backend: Backend, reply: Reply) -> bool:
        if not isinstance(reply.body, dict) or reply.body.get("jobComplete", True):
            return False
        job = reply.body["jobReference"]
        stored = backend.store.jobs.get((job["projectId"], job["location"].lower(), job["jobId"]))
        return bool(stored and stored.resource["status"]["state"] == "PENDING")

    def _work_for_a_while(self, backend: Backend, call: Call) -> Reply:
        """A query that outlasts its `timeoutMs` goes on, and the client is told to ask again."""
        options = call.body or call.params
        if not ("timeoutMs" in options and options.get("location")) or options.get("dryRun"):
            return self._work(backend, call)
        is_new = call.record.method_id == "bigquery.jobs.query"
        job_id = call.names.setdefault("job", f"job_{uuid.uuid4().hex}")
        if is_new:
            self._running[job_id] = self._query_worker.submit(self._work, backend, call)
        running = self._running.get(job_id)
        if running and not wait([running], max(int(options["timeoutMs"]) / 1000, 10)).done:
            job = {"projectId": call.project, "jobId": job_id, "location": options["location"]}
            return Reply(200, {"jobReference": job, "jobComplete": False})
        self._running.pop(job_id, None)
        return running.result() if running and is_new else self._work(backend, call)

    def _work(self, backend: Backend, call: Call) -> Reply:
        with self._lock:
            if backend is not self._backend:
                raise CutConnection
            try:
                return backend.answer(call)
            except ApiError as error:
                return error.reply()

    def _control(self, request: Request) -> Reply:
        """The body's keys are the route's arguments. None is counted, delayed or denied."""
        routes: dict[str, Callable[..., Any]] = {
            "health": lambda: {"ok": True},
            "stats": self._stats,
            "requests": lambda: [asdict(record) for record in self.requests],
            "queries": lambda: [asdict(query) for query in self.queries],
        }
        if request.method == "POST":
            routes |= {
                "reset": self.reset,
                "reset_counts": self.reset_counts,
                "clear_faults": self.clear_faults,
                "settings": self._configure,
                "clock": lambda ms: setattr(self._backend.store, "clock", ms and int(ms)),
                "project": self.set_project,
                "deny": self.deny,
                "allow": self.allow,
                "inject": lambda **arguments: asdict(self.inject(**arguments)),
                "dataset": self._backend.arrange_dataset,
                "tables": self._backend.arrange_tables,
                "job": self._backend.arrange_job,
                "drop": self._backend.drop,
                "query": self._backend.query,
            }
        route = routes.get(request.path.removeprefix(_CONTROL))
        if route is None:
            return Reply(404, f"No such route. With {request.method}: {', '.join(routes)}")
        try:
            with self._lock:
                result = route(**request.json())
        except (ApiError, TypeError, ValueError) as error:
            return Reply(400, str(error))
        return Reply(200, {} if result is None else result)

    def _stats(self) -> Json:
        return {
            "requests": len(self.requests),
            "by_method": Counter(record.method_id for record in self.requests),
            "queries": len(self.queries),
            "bytes_billed": self.bytes_billed,
            "faults_fired": sum(fault.fired for fault in self._faults),
        }

    def _configure(self, **settings: Any) -> None:
        if unknown := settings.keys() - _SETTINGS:
            raise ValueError(f"Unknown setting {min(unknown)!r}; use {', '.join(_SETTINGS)}")
        for name, value in settings.items():
            setattr(self, name, value)
