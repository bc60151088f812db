# Each target makes the environment it needs: all but test-lowest from the pins in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
RUNTIME ?= cpu
BIN = $(VENV)/bin
EXTRAS = $(RUNTIME),bench,fonts,geo,h5,heic,imagej,ray,serve,tiff,train
LOWEST ?= .venv-lowest

.PHONY: test browser lint demo test-gpu test-lowest compare-frameworks check-labels

test: $(VENV)/.installed browser
	$(BIN)/pytest -m "not gpu" --numprocesses 2 --dist loadfile

# The tests of the web pages drive Chromium. Where it is absent and can't be installed, they skip.
browser:
	@if ! command -v chromium >/dev/null && [ -f /etc/debian_version ] && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null \
			|| echo "Chromium could not be installed."; \
	fi

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.installed
	$(BIN)/rcnn-deploy demo

# torchvision, Detectron2 and MMDetection judge our imports of their files. OPTIONS=--speed times them.
compare-frameworks: $(VENV)/.installed
	$(BIN)/python -m benchmarks.agreement.frameworks $(OPTIONS)

# LabelMe, Datumaro, Label Studio's converter and supervision open what `convert` writes.
check-labels: $(VENV)/.installed
	$(BIN)/python -m benchmarks.agreement.label_formats $(OPTIONS)

# onnxruntime and onnxruntime-gpu overwrite each other, so this has its own environment.
test-gpu:
	$(MAKE) .venv-gpu/.installed VENV=.venv-gpu RUNTIME=gpu
	.venv-gpu/bin/rcnn-deploy doctor
	.venv-gpu/bin/pytest -m gpu

# Proves the lower bounds in pyproject.toml. TESTS narrows the run.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -m "not gpu" $(TESTS)

# The test tools have no bounds, so they come second, and may not move what is already there.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --constraint constraints.txt uv
	$(LOWEST)/bin/uv pip install --quiet --system-certs --python $(LOWEST)/bin/python \
		--resolution lowest-direct --editable ".[$(EXTRAS)]"
	$(LOWEST)/bin/pip freeze --exclude-editable > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/uv pip install --quiet --system-certs --python $(LOWEST)/bin/python \
		--constraint $(LOWEST)/lowest.txt --group dev
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable ".[$(EXTRAS)]" --group dev
	touch $@
