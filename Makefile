PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-all lint docs rtx extras python36 oldest installed benchmark peers

demo: $(VENV)/.base
	$(BIN)/python examples/make_detector.py examples/detector.onnx
	$(BIN)/onnxfit fix examples/detector.onnx --target jetpack-4.5 -o examples/fitted.onnx

# Each core has a worker, so the libraries' own threads would only spin.
test: $(VENV)/.dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

# With every case of the slow tests, and twice the random variants.
test-all: $(VENV)/.dev
	$(MAKE) test PYTEST_ADDOPTS="--every-case --seeds 6"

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

# With this, it also tests export, timm's, torchvision's and Ultralytics' models, and view. PyTorch takes several GB.
extras: $(VENV)/.base
	$(INSTALL) '.[benchmark,dev,gpu,rtx,torch,video,view]' ultralytics
	touch $(VENV)/.dev $(VENV)/.benchmark

# The boards' Python, for the tests of a bundle's script. It needs micromamba.
python36: $(VENV)/.base
	test -x $(VENV)/python36/bin/python3.6 || micromamba create -q -y -p $(abspath $(VENV))/python36 -c conda-forge python=3.6

# The oldest Python and libraries that are supported. It needs micromamba.
oldest: $(VENV)/.oldest

installed: $(VENV)/.base $(VENV)/.oldest
	$(BIN)/python tools/try_installs.py $(VENV)/oldest

# Rewrites the figures in README.md and docs/benchmarks.md. It needs Linux on x86-64; ARGS=--help lists the options.
benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/run.py $(ARGS)

# `make benchmark` installs the peers too. This lets CI do it while other downloads run.
peers: $(VENV)/.base
	$(BIN)/python benchmarks/peers.py

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.oldest: requirements-oldest.txt requirements-own-runtime.txt | $(VENV)/.base
	micromamba create -q -y -p $(abspath $(VENV))/oldest -c conda-forge python=3.10 pip
	$(VENV)/oldest/bin/python -m pip install --quiet --requirement requirements-oldest.txt
	$(VENV)/oldest/bin/python -m pip install --quiet --requirement requirements-own-runtime.txt
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) '.[dev]'
	touch $@

$(VENV)/.benchmark: $(VENV)/.base
	$(INSTALL) '.[benchmark,rtx,torch]'
	touch $@
