"""Airflow's long-running services for an `AirflowHome`, on 127.0.0.1 only."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn, Self, TypeVar

from airflow_bqmeta._demo.airflow_home import AIRFLOW, AIRFLOW_3, AirflowHome
from airflow_bqmeta._demo.processes import DemoError, Process, signals_interrupt
from airflow_bqmeta._demo.rest import RestClient

T = TypeVar("T")

PATIENCE_SECONDS = 600.0


class Services:
    """Running and healthy inside a `with`; stopped after it, on Ctrl-C and on SIGTERM.

    `airflow standalone` is not used, because it serves logs on every interface.
    """

    poll_seconds = 1.0

    def __init__(self, home: AirflowHome, *, triggerer: bool = False) -> None:
        self.home, self.api = home, RestClient(home)
        self.processes: dict[str, Process] = {}
        self._stack = ExitStack()
        self._arguments = {
            "api-server" if AIRFLOW_3 else "webserver": ["-H", "127.0.0.1", "-p", str(home.port)],
            "scheduler": ["--skip-serve-logs"],
            **({"dag-processor": []} if AIRFLOW_3 else {}),
            **({"triggerer": ["--skip-serve-logs"]} if triggerer else {}),
        }

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(signals_interrupt())
            stack.callback(self._stop_all)
            self.home.prepare()
            self.start(*self._arguments)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def start(self, *names: str) -> None:
        for name in names:
            self.processes[name] = self.home.start(name, [*AIRFLOW, name, *self._arguments[name]])
        self._poll(
            lambda: self.api.healthy_services().issuperset(names), f"{', '.join(names)} to start"
        )

    def stop(self, name: str) -> None:
        """As a deployment would: with SIGTERM, and time to hand its work back."""
        self.processes[name].stop(grace_seconds=60)
        del self.processes[name]

    def wait_until(
        self, condition: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS
    ) -> T:
        """Give the first true result. Fails at once if a service ends or a DAG file is broken."""

        def met() -> T | None:
            if not (result := condition()):
                for file, trace in self._import_errors():
                    raise DemoError(f"Airflow cannot read {file}:\n{trace}")
            return result

        return self._poll(met, what, timeout)

    def watch(self, each_second: Callable[[], None]) -> NoReturn:
        """Until an interrupt, or a service's end. A broken DAG file is left to the UI to show."""
        while True:
            each_second()
            self._require_running()
            time.sleep(1)

    def _require_running(self) -> None:
        for process in self.processes.values():
            process.require_running()

    def _import_errors(self) -> list[tuple[str, str]]:
        return self.api.import_errors()

    def _poll(
        self, condition: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS
    ) -> T:
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            self._require_running()
            if time.monotonic() > deadline:
                tails = "\n".join(process.tail() for process in self.processes.values())
                raise DemoError(f"Waited {timeout:g} seconds for {what}.\n{tails}")
            time.sleep(self.poll_seconds)
        return result

    def _stop_all(self) -> None:
        # Nothing in a throwaway home is worth the wait for a graceful end.
        while self.processes:
            self.processes.popitem()[1].stop()
