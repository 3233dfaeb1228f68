"""The locks hold all that setup.cfg asks for, and name no package index."""

import configparser
import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[3]


def requirements(text):
    return [Requirement(line) for line in text.splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize("lock", sorted(ROOT.glob("locks/*.txt")), ids=lambda lock: lock.stem)
def test_a_lock_pins_what_its_environment_installs(lock):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    main = re.search(r"^AIRFLOW := (\S+)", (ROOT / "Makefile").read_text(), re.M)[1]
    extras = ["sandbox", "test", "test-all", *(["lint", "analyzer"] * lock.stem.endswith(main))]
    texts = [
        setup["options"]["install_requires"],
        *map(setup["options.extras_require"].get, extras),
    ]
    pins = {pin.name: pin for pin in requirements(lock.read_text())}

    assert not any(pin.url for pin in pins.values())  # an index's line would not have parsed
    assert str(pins["apache-airflow"]).startswith(f"apache-airflow=={lock.stem.split('-')[1]}.")
    for asked in requirements("\n".join(texts)):
        pin = pins.get(canonicalize_name(asked.name))
        assert pin and str(pin.specifier).removeprefix("==") in asked.specifier, "run `make lock`"
