PYTHON ?= python3
PYTHONS ?= python3.10 python3.11 python3.12 python3.13 python3.14
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := -m pytest --quiet --numprocesses 2 --dist worksteal
PACKAGE := pyproject.toml setup.cfg setup.py pipeinstr.pth $(wildcard pipeinstr/record/_core*.[ch] pipeinstr/sampling/_sampler*.[ch] pipeinstr/launch/*.c)
# $(call environment,PYTHON,FOLDER,GROUP) makes a venv with pipeinstr and a dependency group, which needs pip 25.1.
environment = $(1) -m venv $(2) && $(2)/bin/python -m pip install --quiet "pip>=25.1" \
	&& $(2)/bin/python -m pip install --quiet --group $(3) --editable .
export HF_HUB_DISABLE_TELEMETRY = 1
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test quick lint test-pythons test-vision test-libraries test-versions test-asan test-gpu bench

# `make demo TEXTS=my.txt` classifies your own file, one text a line.
DEMO_TEXTS = $(if $(TEXTS), "$(TEXTS)")
demo: $(VENV)/demo.done
	$(BIN)/pipeinstr tune --budget 60 examples/three_mistakes.py$(DEMO_TEXTS) > /dev/null

test: lint
	PIPEINSTR_PURE_PYTHON= $(BIN)/python $(PYTEST)
	PIPEINSTR_PURE_PYTHON=1 $(BIN)/python $(PYTEST) -m "both_recorders or not (subprocess or models or installs)"

quick: $(VENV)/dev.done
	$(BIN)/python $(PYTEST) -m "not (slow or models or installs)"

lint: $(VENV)/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that need torch skip themselves in these environments.
test-pythons:
	set -e; for python in $(PYTHONS); do \
		venv=.venv-$$($$python -c 'import sys; print(*sys.version_info[:2], sep=".")'); \
		$(call environment,$$python,$$venv,test) || exit; \
		$$venv/bin/python $(PYTEST) -m "not installs"; \
	done

# ultralytics needs torchvision, and so a torch build of several GB. That is too heavy for `make test`.
test-vision: .venv-vision/done
	.venv-vision/bin/pytest --quiet tests/adapters/test_vision.py

# These libraries take about 2 GB, so they too have an environment of their own.
test-libraries: .venv-libraries/done
	.venv-libraries/bin/python $(PYTEST) $(patsubst %,tests/adapters/test_%.py,boosters catboost ctranslate2 faiss jax keras openvino spacy) \
		tests/tune/test_tune_libraries.py::test_boosters \
		tests/adapters/test_http/test_model_clients.py

# Older versions, and packages that clash with those of $(VENV).
test-versions: .venv-versions/done
	PYTEST_OTHER_VERSIONS=$(abspath .venv-versions) $(BIN)/python $(PYTEST) tests/adapters/test_other_versions.py

# In a copy without torch, so that the usual build stays as it is. Python does not free all at exit, so leaks are off.
test-asan:
	rm -rf build/asan && mkdir -p build/asan && git ls-files | tar -cf - -T - | tar -xf - -C build/asan
	cd build/asan && export CFLAGS="-fsanitize=address -g" LDFLAGS=-fsanitize=address \
		&& $(call environment,$(PYTHON),.venv,test)
	cd build/asan && LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		.venv/bin/python $(PYTEST) -m "not installs"

# It installs nothing, so that it runs offline with the machine's own torch. Without a compiler, the Python recorder runs.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
DEVICE ?= cuda
test-gpu:
	-$(GPU_PYTHON) setup.py --quiet build_ext --inplace
	PYTHONPATH=$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH} $(GPU_PYTHON) benchmarks/hardware/check.py --device $(DEVICE)

bench: $(VENV)/dev.done
	$(PIP) --group bench
	set -e; for name in overhead auto_cost limits whole_run services gate opbench_accuracy device_modes; do $(BIN)/python benchmarks/$$name.py; done

$(VENV)/demo.done: $(PACKAGE)
	$(call environment,$(PYTHON),$(VENV),demo)
	touch $@

# PaddleX is the peer that tests and benchmarks compare with. They load one file of it, so its dependencies stay out.
$(VENV)/dev.done: $(VENV)/demo.done
	$(PIP) --group dev
	$(PIP) --no-deps --upgrade --target $(VENV)/peers paddlex==3.7.2
	touch $@

.venv-vision/done: $(PACKAGE)
	$(call environment,$(PYTHON),.venv-vision,vision)
	touch $@

.venv-versions/done: $(VENV)/dev.done
	rm -rf .venv-versions
	set -e; for group in $$(grep -o '^versions-[a-z0-9-]*' pyproject.toml); do \
		$(PIP) --no-deps --target .venv-versions/$$group --group $$group; \
	done
	touch $@

# For Keras's torch backend it borrows the torch of $(VENV), whose packages come after its own.
.venv-libraries/done: $(VENV)/demo.done
	rm -f .venv-libraries/lib/*/site-packages/borrowed.pth
	$(call environment,$(PYTHON),.venv-libraries,libraries)
	.venv-libraries/bin/python -m pip install --quiet --no-deps --group libraries-no-deps
	echo $(abspath $(VENV))/lib/*/site-packages > $$(echo .venv-libraries/lib/*/site-packages)/borrowed.pth
	touch $@
