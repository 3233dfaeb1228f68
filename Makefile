# Every target sets up what it needs, in .venv folders here. Python 3.11+ and make are enough.
PYTHON ?= python3
UV_VERSION := 0.14.0
UV := .venv-uv/bin/uv
BIN := .venv/bin
SYSTEM := scheduler or browser or outside
QUICK := not ($(SYSTEM) or slow or live)
FAULT_TESTS := tests/system/faults
AIRFLOW_TESTS := tests/_airflow tests/system/scheduler tests/system/browser
# The Airflow of `make demo` and `make test`, and the others that are tested. Each has its lock.
AIRFLOW := 3.4
OLDER := 3.3 2.11
COMMA := ,

export NO_GCE_CHECK := true
# Where this is set, every import of Airflow takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui test test-all test-system test-slow test-faults test-latest test-live \
	lint lock reference site bench clean

demo: .venv/ready
	$(BIN)/bqmeta demo

ui: .venv/ready
	$(BIN)/bqmeta demo --serve

test: .venv/ready
	$(BIN)/pytest -q -n 2 --dist loadfile -m "$(QUICK)"

test-all: test .venv/ready-all $(OLDER:%=.venv-airflow-%/ready)
	$(MAKE) --no-print-directory --jobs 2 test-system $(OLDER:%=test-airflow-%) test-slow test-faults

# These use one core each, so two run side by side. The shortest comes last.
test-system: .venv/ready-all
	$(BIN)/pytest -q -m "($(SYSTEM)) and not live"

test-slow: .venv/ready-all
	$(BIN)/pytest -q -m "slow and not ($(SYSTEM) or live)" --ignore $(FAULT_TESTS)

test-faults: .venv/ready-all
	$(BIN)/pytest -q -m slow $(FAULT_TESTS)

test-airflow-%: .venv-airflow-%/ready
	.venv-airflow-$*/bin/pytest -q $(AIRFLOW_TESTS)

# With no lock, so it shows what a new release of Airflow or of a library breaks.
test-latest: | $(UV)
	$(call venv,.venv-latest)
	$(UV) pip install --quiet --python .venv-latest --upgrade "apache-airflow>=$(AIRFLOW)" \
		--editable ".[sandbox,test,test-all]"
	.venv-latest/bin/bqmeta demo
	.venv-latest/bin/pytest -q $(AIRFLOW_TESTS)

test-live: .venv/ready
	$(if $(PROJECT),,$(error Name the project: make test-live PROJECT=my-project))
	NO_GCE_CHECK= BQMETA_LIVE_PROJECT="$(PROJECT)" $(BIN)/pytest -q -m live tests/system/live

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Airflow 2.11 cannot load a Connection with a newer cryptography.
lock: | $(UV)
	$(call lock,$(AIRFLOW),--extra lint --extra analyzer)
	$(call lock,3.3)
	$(call lock,2.11,,cryptography<51)

# Writes the generated pages of docs/reference, and the policy's JSON Schema.
reference: .venv/ready
	$(BIN)/python -m scripts.reference

site: .venv/ready
	$(BIN)/mkdocs build --quiet --strict

bench: .venv/ready
	$(BIN)/python benchmarks/scale.py

clean:
	rm -rf .venv .venv-* build dist *.egg-info

venv = $(UV) venv --quiet --allow-existing --python .venv-uv/bin/python $(1)
install = $(UV) pip install --quiet --python $(1) --editable ".[$(3)]" \
	--constraints locks/airflow-$(2).txt --build-constraints locks/airflow-$(2).txt
lock = printf '%s\n' 'apache-airflow==$(1).*' '$(3)' | $(UV) pip compile --quiet setup.cfg - \
	--extra sandbox --extra test --extra test-all $(2) --upgrade --universal --python-version 3.11 \
	--no-annotate --custom-compile-command "make lock" --output-file locks/airflow-$(1).txt

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv==$(UV_VERSION)

.venv/ready: setup.cfg locks/airflow-$(AIRFLOW).txt | $(UV)
	$(call venv,.venv)
	$(call install,.venv,$(AIRFLOW),sandbox$(COMMA)test$(COMMA)lint)
	touch $@

.venv/ready-all: .venv/ready
	$(call install,.venv,$(AIRFLOW),test-all$(COMMA)analyzer)
	touch $@

.PRECIOUS: .venv-airflow-%/ready
.venv-airflow-%/ready: setup.cfg locks/airflow-%.txt | $(UV)
	$(call venv,$(@D))
	$(call install,$(@D),$*,sandbox$(COMMA)test$(COMMA)test-all)
	touch $@
