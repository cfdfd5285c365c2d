PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS ?= .venv-deploy
# kubernetes runs the image that images builds.
SUITES ?= images kubernetes slurm jupyterhub

# The slow tests start clusters, servers and a browser. `make test SLOW=1` runs them too.
SLOW ?=

.PHONY: demo test lint docs pictures lint-deploy test-deploy bench

demo: $(VENV)/.installed
	$(BIN)/daskelm demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(if $(SLOW),,-m "not slow")

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

# Draws the guides' pictures again. Needs Chromium, and R with SeuratObject.
pictures: $(VENV)/.installed-dev
	$(BIN)/python docs/run_guide.py docs/guides/*.md

# Needs micromamba.
lint-deploy:
	PYTHON=$(PYTHON) tests/deploy/install.sh $(TOOLS) lint
	tests/deploy/lint.sh $(TOOLS)

# Needs root on Debian 12 as well, and installs system packages.
test-deploy: lint-deploy
	PYTHON=$(PYTHON) tests/deploy/install.sh $(TOOLS) all
	tests/deploy/run.sh $(TOOLS) $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dashboard]'
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# About two hours. Run nothing else meanwhile.
bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/studies.py
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/markers.py
	$(BIN)/python benchmarks/labels.py
	$(BIN)/python benchmarks/papers.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/curves.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/projection.py
