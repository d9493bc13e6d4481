PYTHON ?= python3
BIN := .venv/bin

.DEFAULT_GOAL := setup
.PHONY: run setup test lint interop windows clients bench soak fuzz cluster cluster-soak cluster-bench

# Set-up speaks on stderr, because `make run` may be serving MCP on stdout.
.venv/installed: pyproject.toml constraints.txt
	@echo "Installing into .venv" >&2
	@$(PYTHON) -m venv .venv >&2
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]' >&2
	@$(BIN)/python -m compileall -q runtime actors transports >&2
	@touch $@

setup: .venv/installed

run: setup
	@$(BIN)/runtime run config.toml $(ARGS)

cluster: setup
	@$(BIN)/python -m deploy.loopback $(ARGS)

test: setup
	$(BIN)/python -m pytest --numprocesses=auto --dist=worksteal --cov $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for platform in linux win32 darwin; do \
		$(BIN)/mypy --platform $$platform --cache-dir .mypy_cache/$$platform || exit; \
	done
	$(BIN)/lint-imports
	$(BIN)/python -m tests.check_structure

interop: setup
	$(BIN)/python -m pytest -m interop $(ARGS)

windows: setup
	$(BIN)/python -m tests.wine $(ARGS)

clients: setup
	$(BIN)/python -m pytest -m clients tests/clients $(ARGS)

bench: setup
	$(BIN)/python -m bench $(ARGS)

soak: setup
	$(BIN)/python -m bench.soak $(ARGS)

cluster-soak: setup
	$(BIN)/python -m bench.cluster.soak $(ARGS)

cluster-bench: setup
	$(BIN)/python -m bench.cluster $(ARGS)

fuzz: setup
	$(BIN)/python -m pip install --quiet atheris==3.0.0
	for target in http events lines rules; do \
		$(BIN)/python -m bench.fuzz $$target -max_total_time=60 -max_len=300 $(ARGS) || exit; \
	done
