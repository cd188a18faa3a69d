PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test test-slow lint docs demo gpu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("cfl needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[demo,dev,cluster,postgres,s3,serve]'
	touch $@

PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder
test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m cfl.cli.reference > docs/options.md

# It needs no setup, since a GPU's machine may have no network.
OFFLINE := PYTHONPATH=src$(addprefix :,$(PYTHONPATH)) HF_HUB_OFFLINE=1 $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu:
	$(OFFLINE) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch finds no GPU")'
	$(OFFLINE) -m pytest -q -m gpu $(shell grep -rl --include='test_*.py' mark.gpu tests)
	$(OFFLINE) benchmarks/gpu.py

demo: setup
	$(BIN)/cfl demo
