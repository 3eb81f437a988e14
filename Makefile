PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo check test coverage torture lint docs bench clean

demo: $(VENV)/.installed  ## Build the example project in build/demo
	rm -rf build/demo
	$(BIN)/headwater init --example build/demo
	cd build/demo && $(BIN)/headwater build && $(BIN)/headwater query "FROM revenue"

check: $(VENV)/.installed-dev  ## The quick tests, which need no server
	$(BIN)/pytest -n auto -m "not server and not slow"

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist loadgroup

coverage: $(VENV)/.installed-dev  ## Code that runs only in a child process is not counted
	$(BIN)/pytest -n auto --dist loadgroup --cov headwater --cov-branch

torture: $(VENV)/.installed-dev  ## The fault tests at their full counts, in half an hour; see docs/reliability.md
	TORTURE=1 STORIES=100 $(BIN)/pytest --timeout 0 -rP tests/end_to_end/test_torture.py \
		tests/end_to_end/test_limits.py tests/end_to_end/test_oracle.py \
		tests/end_to_end/test_production_machine.py tests/connectors/test_plain_json.py

docs: $(VENV)/.installed-dev  ## Write the generated pages again
	$(BIN)/python tests/docs/reference.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev  ## Takes about half an hour; see docs/performance.md
	PATH="$(BIN):$$PATH" tests/benchmarks/install-peers build/peers
	$(BIN)/python tests/benchmarks/race.py build/peers
	$(BIN)/python tests/benchmarks/changes.py --peers build/peers
	for name in everything limits branches optimize loads postgres_sync server; do \
		$(BIN)/python tests/benchmarks/$$name.py || exit 1; \
	done

clean:
	rm -rf $(VENV) build dist

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
