PYTHON ?= python3
BIN := .venv/bin
PEER := .venv-peer/bin
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo test test-slow lint lock schemas bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@ .venv/.base

# The peer needs another transformers than ours, so it has an environment of its own.
.venv-peer/.ready: benchmarks/peer-requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv-peer
	$(PEER)/python -m pip install --quiet --requirement $< --editable '.[optimum]'
	touch $@

demo: .venv/.base
	$(BIN)/ovship build HuggingFaceTB/SmolLM2-135M-Instruct -t smol:demo
	$(BIN)/ovship run oci://smol:demo "What is the capital of France?"

test: .venv/.dev
	$(BIN)/pytest

test-slow: .venv/.dev .venv-peer/.ready
	$(BIN)/pytest -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# torch's GPU libraries depend on which build of it pip finds, so they stay out of the lock.
lock: .venv/.base
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml | grep -Ev '^(nvidia-|cuda-|triton)' > requirements.lock

schemas: .venv/.base
	$(BIN)/python -c 'from ovship.report import json_schema; print(json_schema(), end="")' > schemas/ovship.schema.json

bench: .venv/.dev .venv-peer/.ready
	$(BIN)/python benchmarks/export_speed.py
	$(BIN)/python benchmarks/export_parity.py
	$(BIN)/python benchmarks/ship_and_serve.py
