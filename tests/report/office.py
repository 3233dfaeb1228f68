"""A small warehouse in the sandbox, with a loader, a dbt model, a dashboard and a colleague."""

from datetime import timedelta

from tests.app.jobs.scenes import DAY, MINUTE, NOW, at, load, query
from tests.builders import LONG_AGO

LOADER, DBT, LOOKER = (f"{name}@p.iam.gserviceaccount.com" for name in ("loader", "dbt", "looker"))
ANA = "ana@example.com"
DAYS, LOAD, FIRST_ROWS, DELETED = 24, 1_000, 50_000, 4_200
DELETED_AT = at("14:07", 12)
COLUMNS = {"id": "INT64", "note": "STRING"}
STATIC = {"raw.notes": 10, "raw.rates": 200, "old.clicks": 10**8, "old.visits": 10**8}


def by(user, resource):
    return resource | {"user_email": user}


def read(user, table, started, **more):
    return by(user, query("_results.anon", started, table, statement="SELECT", **more))


def orders_on(days_ago):
    is_after = at("05:01", days_ago) > DELETED_AT
    return FIRST_ROWS + LOAD * (DAYS - days_ago) - DELETED * is_after


def arrange(cli, scene, person=ANA, dag="shop"):
    """Its past is imported, and one snapshot at NOW has read the jobs."""
    lines = [
        "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count,size_bytes"
    ]
    for back in range(DAYS, -1, -1):
        rows, built = orders_on(back), at("06:01", back)
        states = {
            "raw.orders": (LONG_AGO, at("05:01", back), rows),
            "mart.sales": (built, built, rows),
            **{name: (LONG_AGO, LONG_AGO, rows) for name, rows in STATIC.items()},
        }
        for name, (created, modified, rows) in states.items() if back else ():
            figures = f"{created},{modified},{rows},{100 * rows}"
            lines.append(f"{NOW - back * DAY},{name.replace('.', ',')},{figures}")
        task = {"airflow-dag": dag, "airflow-task": "load_orders"}
        loading = load("raw.orders", at("05:00", back), LOAD, id=f"load{back}", labels=task)
        inputs, dbt = ("raw.orders", "raw.rates"), {"dbt_invocation_id": f"run{back}"}
        building = query("mart.sales", built - MINUTE, *inputs, id=f"build{back}", labels=dbt)
        scene.job(by(LOADER, loading))
        scene.job(by(DBT, building))
    for name, (created, modified, rows) in states.items():
        scene.table(f"p.{name}", rows, modified, created, schema=COLUMNS)
    scene.table("p.bi.report", modified=LONG_AGO, sql="SELECT * FROM mart.sales")
    deleting = {"statement": "DELETE", "dml": {"deleted": DELETED}, "id": "oops"}
    scene.job(by(person, query("raw.orders", DELETED_AT - MINUTE, "raw.orders", **deleting)))
    scene.job(read(LOOKER, "mart.sales", at("08:00")))
    scene.job(read(person, "old.visits", NOW - timedelta(days=20)))
    (cli.folder / "past.csv").write_text("\n".join(lines))
    assert cli("history", "import", "past.csv").exit_code == 0
    assert cli("snapshot", now=NOW).exit_code == 0
