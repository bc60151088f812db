# Each target makes the environment it needs: all but test-lowest from the pins in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
RUNTIME ?= cpu
BIN = $(VENV)/bin
EXTRAS = $(RUNTIME),bench,fonts,geo,h5,heic,imagej,ray,serve,tiff,train
LOWEST ?= .venv-lowest
CONDA ?= micromamba
RCNN_DEPLOY_TEST_DATA ?= ../shared
RUNTIMES = build/runtimes

.PHONY: test browser lint demo test-gpu test-lowest test-runtimes compare-frameworks check-labels

test: $(VENV)/.installed browser
	$(BIN)/pytest -m "not gpu and not runtimes" --numprocesses 2 --dist loadfile

# Installs a missing program, as root on Debian, from the package of the same name.
define install_program
@if ! command -v $(1) >/dev/null && [ -f /etc/debian_version ] && [ "$$(id -u)" = 0 ]; then \
	apt-get update -qq && apt-get install -y -qq --no-install-recommends $(1) >/dev/null \
		|| echo "$(1) could not be installed."; \
fi
endef

# The tests of the web pages drive Chromium. Where it is absent and can't be installed, they skip.
browser:
	$(call install_program,chromium)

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

# The C++ example and WebGPU, and every runtime on trained models. It prints their agreement.
RUNTIME_MODELS = $(patsubst %,$(RUNTIMES)/%.onnx,demo-fp32 demo-int8 demo-fp16 reference-fp32)
test-runtimes: $(VENV)/.installed browser $(RUNTIMES)/libraries/.installed $(RUNTIME_MODELS)
	$(call install_program,g++)
	$(call install_program,cmake)
	RCNN_DEPLOY_RUNTIMES=$(RUNTIMES) $(BIN)/pytest -m runtimes -raP --show-capture=stdout tests/examples

$(RUNTIMES)/libraries/.installed: examples/cpp/environment.yml
	$(CONDA) env create --quiet --yes --prefix $(abspath $(@D)) --file $<
	touch $@

$(RUNTIMES)/demo/run/best.keras: | $(VENV)/.installed
	rm -rf $(RUNTIMES)/demo
	$(BIN)/rcnn-deploy demo --out $(RUNTIMES)/demo

SOURCES = $(shell find rcnn_deploy -name '*.py')
$(RUNTIMES)/demo-%.onnx: $(RUNTIMES)/demo/run/best.keras $(SOURCES)
	$(BIN)/rcnn-deploy export $< -o $@ --paste --images $(RUNTIMES)/demo/data/val \
		--precision $* --target $(if $(filter fp16,$*),cuda,cpu) --device cpu

REFERENCE = $(RCNN_DEPLOY_TEST_DATA)/reference/person_balloon
$(RUNTIMES)/reference-fp32.onnx: $(REFERENCE).h5 $(SOURCES) | $(VENV)/.installed
	$(BIN)/rcnn-deploy export $< -o $@ --paste --target cpu \
		--config $(REFERENCE)_config.py --classes person,balloon

# Proves the lower bounds in pyproject.toml. TESTS narrows the run.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -m "not gpu and not runtimes" $(TESTS)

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
