"""Runs a recovery statement as a user would: as SQL, or in a shell whose `bq cp` uses the API."""

import subprocess

from google.cloud import bigquery

BQ = """bq() { printf '%s\\t%s\\t%s\\n' "$@"; }\n"""


def paste(client, statement, location="US"):
    if statement.startswith("CREATE"):
        for line in statement.splitlines():  # the sandbox runs no scripts
            client.query(line, location=location).result()
        return
    calls = subprocess.run(["sh", "-c", BQ + statement], capture_output=True, text=True, check=True)
    for call in calls.stdout.splitlines():
        verb, *names = call.split("\t")
        assert verb == "cp"
        source, copy = (bigquery.TableReference.from_string(n.replace(":", ".")) for n in names)
        client.copy_table(source, copy, location=location).result()
