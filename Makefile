# Each target makes the environment it needs, from the pinned versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
RUNTIME ?= cpu
BIN = $(VENV)/bin

.PHONY: test lint demo test-gpu

test: $(VENV)/.installed
	$(BIN)/pytest -m "not gpu"

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.installed
	$(BIN)/rcnn-deploy demo

# onnxruntime and onnxruntime-gpu overwrite each other, so this has its own environment.
test-gpu:
	$(MAKE) .venv-gpu/.installed VENV=.venv-gpu RUNTIME=gpu
	.venv-gpu/bin/rcnn-deploy doctor
	.venv-gpu/bin/pytest -m gpu

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable ".[$(RUNTIME),ray,train]" --group dev
	touch $@
