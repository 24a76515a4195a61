PYTHON ?= python3
BIN := .venv/bin
PEER := .venv-peer/bin
LLAMA_CPP ?= $(CURDIR)/.tools/llama.cpp
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo test test-slow test-cluster lint lock generated bench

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

# Two workers share the cores, so idle threads must not spin.
test: .venv/.dev
	OPENBLAS_THREAD_TIMEOUT=10 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/.dev .venv-peer/.ready
	$(BIN)/pytest -m slow

test-cluster: .venv/.dev
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/kube --channel conda-forge etcd kubernetes-server
	PATH=$(CURDIR)/.tools/kube/bin:$$PATH OVSHIP_TESTS_NEED_PROGRAMS=1 $(BIN)/pytest -m slow tests/deploy/test_api_server.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# torch and its GPU libraries depend on which build of it pip finds, so they stay out of the lock.
lock: .venv/.base
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml | grep -Ev '^(torch=|nvidia-|cuda-|triton)' > requirements.lock

# The schemas and the command reference. A test fails when they are out of date.
generated: .venv/.base
	$(BIN)/python tests/support/generated.py

$(LLAMA_CPP)/q4_k_m.gguf: | .venv-peer/.ready
	benchmarks/build_llama_cpp.sh $(LLAMA_CPP)

# WIKITEXT is a file with the text of WikiText-2's validation split.
bench: .venv/.dev .venv-peer/.ready $(LLAMA_CPP)/q4_k_m.gguf
	@test -f "$(WIKITEXT)" || { echo "Run: make bench WIKITEXT=FILE"; exit 2; }
	$(BIN)/python benchmarks/export_speed.py
	$(BIN)/python benchmarks/int4_error.py --wikitext "$(WIKITEXT)" --llama-cpp $(LLAMA_CPP) --plot docs/int4-error.svg
	$(BIN)/python benchmarks/serving.py --llama-cpp $(LLAMA_CPP)/build/bin --gguf $(LLAMA_CPP)/f16.gguf
	$(BIN)/python benchmarks/images.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/routes.py
