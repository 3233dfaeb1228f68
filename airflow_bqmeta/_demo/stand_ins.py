"""Serves the shop and the Slack stand-in to docker compose: HOST PORT SLACK_PORT DAGS_FOLDER."""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from airflow_bqmeta._demo.loader import ShopLoader
from airflow_bqmeta._demo.processes import signals_interrupt
from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.slack import SlackStandIn


def serve(host: str, port: int, slack_port: int, dags: Path) -> None:
    with BigQuerySandbox(port, host), SlackStandIn() as last_night:
        loader = ShopLoader(f"http://127.0.0.1:{port}", datetime.now(UTC))
        loader.fill(last_night.webhook_url)
        loader.install_dags(dags)
        # It listens only now, so that its health check also says that the shop is ready.
        with SlackStandIn(slack_port, host) as slack:
            slack.messages += last_night.messages
            shown = 0
            while True:
                for message in slack.messages[shown:]:
                    print(slack.render(message), end="\n\n", flush=True)
                    shown += 1
                loader.catch_up()
                time.sleep(1)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), signals_interrupt():
        serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
