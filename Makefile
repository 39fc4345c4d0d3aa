PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
export HF_HUB_DISABLE_TELEMETRY = 1
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test test-vision lint bench

# `make demo TEXTS=my.txt` classifies your own file, one text a line.
demo: $(VENV)/demo.done
	INFER_BENCHMARK=1 $(BIN)/python examples/predict.py $(if $(TEXTS),"$(TEXTS)")

test: lint
	$(BIN)/pytest --quiet --numprocesses 2

# ultralytics needs torchvision, and so a torch build of several GB. That is too heavy for `make test`.
test-vision: .venv-vision/done
	.venv-vision/bin/pytest --quiet tests/adapters/test_vision.py

lint: $(VENV)/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/dev.done
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/limits.py
	$(BIN)/python benchmarks/auto_cost.py
	$(BIN)/python benchmarks/opbench_accuracy.py
	$(BIN)/python benchmarks/device_modes.py

$(VENV)/demo.done: requirements-demo.txt setup.cfg setup.py pipeinstr.pth
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements-demo.txt -e .
	touch $@

# PaddleX is the peer that tests and benchmarks compare with. They load one file of it, so its dependencies stay out.
$(VENV)/dev.done: $(VENV)/demo.done requirements-dev.txt
	$(PIP) -r requirements-dev.txt
	$(PIP) --no-deps --upgrade --target $(VENV)/peers paddlex==3.7.2
	touch $@

.venv-vision/done: requirements-vision.txt setup.cfg setup.py pipeinstr.pth
	$(PYTHON) -m venv .venv-vision
	.venv-vision/bin/python -m pip install --quiet -r requirements-vision.txt -e .
	touch $@
