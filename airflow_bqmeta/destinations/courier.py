"""Delivers a callback's message through an outage of Slack.

Airflow 3 kills a failure callback after 20 seconds, and any Airflow stops a DAG's callback after
50. So the later tries are made by a process of their own, which runs this module.
"""

import itertools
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
_LONGEST_PAUSE_SECONDS = 15
_PAUSES_BEFORE_A_REPEAT = (60, 300)  # after no reply, the channel may have the message already

log = logging.getLogger(__name__)


def deliver(slack: Slack, message: Message) -> None:
    """Raises ServiceError if Slack refuses the message for good."""
    settings = slack.settings()
    try:
        Slack.for_one_try(settings).post(message)
    except TransientError as error:
        minutes = PATIENCE_SECONDS // 60
        log.warning("%s. It is tried again in the background for %d minutes.", error, minutes)
        outcome = error.wait_seconds, error.may_have_arrived
        _start(json.dumps([settings, message.text, message.blocks, *outcome]))


def _start(order: str) -> None:
    """`order` holds a secret. It goes through a pipe, since others can read a command line."""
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
    settings, text, blocks, asked, may_have_arrived = json.loads(order)
    slack, message = Slack.for_one_try(settings), Message(text, tuple(blocks))
    gives_up, repeats = time.monotonic() + PATIENCE_SECONDS, list(_PAUSES_BEFORE_A_REPEAT)
    for number in itertools.count():
        if may_have_arrived and not repeats:
            return
        pause = repeats.pop(0) if may_have_arrived else min(2**number, _LONGEST_PAUSE_SECONDS)
        if time.monotonic() + max(pause, asked) > gives_up:
            return
        time.sleep(max(pause, asked))
        try:
            slack.post(message)
            return
        except TransientError as error:
            asked, may_have_arrived = error.wait_seconds, error.may_have_arrived


if __name__ == "__main__":
    _keep_trying(sys.stdin.read())
