"""Have dbt parse ./project and save manifest_<major.minor>.json beside this file.

Usage: python write_manifests.py path/to/dbt
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE / "project"
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DBT_VERSION_CHECK": "false",
    "NO_GCE_CHECK": "true",
}


def main(dbt: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [dbt, "parse", "--project-dir", PROJECT, "--profiles-dir", PROJECT]
        command += ["--target-path", out, "--log-path", out]
        subprocess.run(command, env=os.environ | OFFLINE, check=True)
        manifest = json.loads(Path(out, "manifest.json").read_text(encoding="utf-8"))
    manifest["macros"], manifest["docs"] = {}, {}  # these hold dbt's own code and text
    metadata = manifest["metadata"]
    for key in ("user_id", "invocation_id"):
        if metadata[key]:
            metadata[key] = ""
    for node in manifest["nodes"].values():
        if "root_path" in node:  # a seed records the project's absolute path
            node["root_path"] = ""
    version = ".".join(metadata["dbt_version"].split(".")[:2])
    text = json.dumps(manifest, indent=1) + "\n"
    (HERE / f"manifest_{version}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
