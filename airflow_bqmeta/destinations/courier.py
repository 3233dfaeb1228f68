"""Delivers a callback's message through an outage of Slack.

Airflow 3 kills a failure callback after 20 seconds, and any Airflow stops a DAG's callback after
50. So the later tries are made by a process of their own, which runs this module.
"""

import json
import logging
import os
import subprocess
import sys
import threading
import time

from airflow_bqmeta.destinations.message import Message
from airflow_bqmeta.destinations.retries import TransientError
from airflow_bqmeta.destinations.slack import Slack

PATIENCE_SECONDS = 900
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 15

log = logging.getLogger(__name__)


def deliver(slack: Slack, message: Message) -> None:
    """Raises ServiceError if Slack refuses the message for good."""
    settings = slack.settings()
    try:
        Slack.for_one_try(settings).post(message)
    except TransientError as error:
        minutes = PATIENCE_SECONDS // 60
        log.warning("%s. It is tried again in the background for %d minutes.", error, minutes)
        # The secret goes through a pipe, since others can read a command line.
        _start(json.dumps([settings, message.text, message.blocks, error.wait_seconds]))


def _start(order: str) -> None:
    courier = subprocess.Popen(
        [sys.executable, "-m", __name__],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert courier.stdin
    with courier.stdin as pipe:
        pipe.write(order.encode())
    threading.Thread(target=courier.wait, daemon=True).start()  # or a triggerer keeps a zombie


def _keep_trying(order: str) -> None:
    settings, text, blocks, asked = json.loads(order)
    slack, message = Slack.for_one_try(settings), Message(text, tuple(blocks))
    gives_up, pause = time.monotonic() + PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS
    while time.monotonic() + max(pause, asked) < gives_up:
        time.sleep(max(pause, asked))
        try:
            slack.post(message)
            return
        except TransientError as error:
            pause, asked = min(2 * pause, _LONGEST_PAUSE_SECONDS), error.wait_seconds


if __name__ == "__main__":
    _keep_trying(sys.stdin.read())
