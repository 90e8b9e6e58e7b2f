PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test lint docs rtx

demo: $(VENV)/.base
	$(BIN)/python examples/make_detector.py examples/detector.onnx
	$(BIN)/onnxfit fix examples/detector.onnx --target jetpack-4.5 -o examples/fitted.onnx

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.base
	$(BIN)/python tools/write_docs.py

# With this, `make test` also asks the real TensorRT-RTX builder. It needs x86-64 and no GPU.
rtx: $(VENV)/.base
	$(INSTALL) '.[rtx]'

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) '.[dev]'
	touch $@
