"""Users of Airflow who have rights to some DAGs only, and their logins."""

import json
import re
import secrets
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import requests

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3

ROOT = Path(__file__).parents[2]


class User(NamedTuple):
    name: str
    reads: tuple | None = ()  # None for an administrator
    edits: tuple = ()
    password: str = secrets.token_hex(8)


def add_users(env, users):
    """Before the web server starts. `env` is its environment, and is changed."""
    if not AIRFLOW_3:
        command = [sys.executable, "-m", __name__, json.dumps(users)]
        subprocess.run(command, env=env, cwd=ROOT, check=True, capture_output=True)
        return
    file = Path(env["AIRFLOW_HOME"], "passwords.json")
    passwords = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(passwords | {user.name: user.password for user in users}))
    roles = [f"{user.name}:{'admin' if user.reads is None else 'user'}" for user in users]
    rights = {user.name: user[1:3] for user in users if user.reads is not None}
    env |= {
        "PYTHONPATH": str(ROOT),
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.system.dag_rights.DagRights",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(file),
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join({"admin:admin", *roles}),
        "AIRFLOW__TESTS__DAG_RIGHTS": json.dumps(rights),
    }


def logged_in(url, user):
    """A session with the cookie that a browser would have."""
    session, form = requests.Session(), {"username": user.name, "password": user.password}
    if AIRFLOW_3:
        token = session.post(f"{url}/auth/token", json=form).json()["access_token"]
        session.cookies["_token"] = token
    else:
        page = session.get(f"{url}/login/").text
        form["csrf_token"] = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', page)[1]
        session.post(f"{url}/login/", form, allow_redirects=False).raise_for_status()
    session.headers["Connection"] = "close"
    return session


def _add_to_database(users):
    """Airflow 2. A role is a User's, with permissions to some DAGs in place of those to all."""
    from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

    with get_application_builder() as builder:
        security = builder.sm
        security.sync_roles()
        for name, reads, edits, password in users:
            role = security.find_role("Admin") if reads is None else security.add_role(name)
            if reads is not None:
                own = [("can_read", dag) for dag in reads] + [("can_edit", dag) for dag in edits]
                usual = security.find_role("User").permissions
                for permission in [p for p in usual if p.resource.name != "DAGs"] + [
                    security.create_permission(action, f"DAG:{dag}") for action, dag in own
                ]:
                    security.add_permission_to_role(role, permission)
            security.add_user(name, name, "Test", f"{name}@example.com", role, password)


if __name__ == "__main__":
    _add_to_database(json.loads(sys.argv[1]))
