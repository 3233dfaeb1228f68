"""What a sensor remembers across pokes, retries and Clear. Only a Variable outlasts all three."""

import hashlib
import json
import logging
from typing import Any

from airflow.providers.common.compat.sdk import Variable

from airflow_bqmeta._airflow.compat import TaskState, map_index

Memo = dict[str, Any]

log = logging.getLogger(__name__)


class TaskMemory:
    """A wait has a Variable of its own while it lasts, since other runs may wait beside it.

    Its end moves the memo to the task's one lasting Variable, in case the task is then cleared.
    """

    def __init__(self, ti: Any) -> None:
        self._task = f"{ti.dag_id}.{TaskState(ti.task_id, map_index(ti), None)}"
        self._run = [ti.run_id, getattr(ti, "region_index", None)]  # a loop's iteration, on 3.4
        self._own_key = _key("bqmeta_wait", self._task, self._run)
        self._last_key = _key("bqmeta_waited", self._task)
        self._stored: Memo | None = _read(self._own_key)

    def recall(self) -> Memo:
        memo = self._stored or _read(self._last_key)
        return memo if memo and memo.get("run") == self._run else {}

    def keep(self, memo: Memo) -> None:
        if (memo := memo | {"run": self._run}) != self._stored:
            _write(self._own_key, memo, f"Kept while {self._task} waits in {self._run[0]}")
            self._stored = memo

    def close(self, memo: Memo) -> None:
        try:
            _write(self._last_key, memo | {"run": self._run}, f"The last wait of {self._task}")
        except Exception as error:  # another run may be writing it, and the result matters more
            log.warning("If this task is cleared, it begins a new wait: %r", error)
        if self._stored:
            Variable.delete(self._own_key)
            self._stored = None


def _key(prefix: str, *place: object) -> str:
    return f"{prefix}_{hashlib.sha256(json.dumps(place).encode()).hexdigest()[:16]}"


def _read(key: str) -> Memo | None:
    memo: Memo | None = json.loads(Variable.get(key, "null"))
    return memo


def _write(key: str, memo: Memo, description: str) -> None:
    Variable.set(key, json.dumps(memo), description=description)
