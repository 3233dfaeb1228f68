"""What a sensor remembers across pokes, retries and Clear. Only a Variable outlasts all three."""

import json
import logging
from typing import Any

from airflow.providers.common.compat.sdk import Variable

from airflow_bqmeta._airflow.compat import TaskState, map_index
from airflow_bqmeta.incidents.addresses import fingerprint

ENDED_WAITS_KEPT = 10
Memo = dict[str, Any]

log = logging.getLogger(__name__)


class TaskMemory:
    """A wait has a Variable of its own while it lasts, since other runs may wait beside it.

    Its end moves the memo to the task's one lasting Variable, in case the task is then cleared.
    """

    def __init__(self, ti: Any) -> None:
        self._task = f"{ti.dag_id}.{TaskState(ti.task_id, map_index(ti), None)}"
        loop = getattr(ti, "loop", None)  # from Airflow 3.4 on
        self._run = f"{ti.run_id}, iteration {loop.index}" if loop else ti.run_id
        self._own_key = f"bqmeta_wait_{fingerprint(self._task, self._run)}"
        self._ended_key = f"bqmeta_waited_{fingerprint(self._task)}"
        self._stored = _read(self._own_key)

    def recall(self) -> Memo:
        return self._stored or _read(self._ended_key).get(self._run, {})

    def keep(self, memo: Memo) -> None:
        if memo != self._stored:
            _write(self._own_key, memo, f"Kept while {self._task} waits in {self._run}")
            self._stored = memo

    def close(self, memo: Memo) -> None:
        try:
            others = [item for item in _read(self._ended_key).items() if item[0] != self._run]
            ended = dict([*others, (self._run, memo)][-ENDED_WAITS_KEPT:])
            _write(self._ended_key, ended, f"The last waits of {self._task}")
        except Exception as error:  # another run may be writing it, and the result matters more
            log.warning("If this task is cleared, it begins a new wait: %r", error)
        if self._stored:
            Variable.delete(self._own_key)
            self._stored = {}


def _read(key: str) -> Memo:
    memo: Memo = json.loads(Variable.get(key, "{}"))
    return memo


def _write(key: str, memo: Memo, description: str) -> None:
    Variable.set(key, json.dumps(memo), description=description)
