# The first of these that is Python 3.11 or 3.12, unless PYTHON is given.
PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' \
	2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run setup bytecode test test-rigs lint bench

run: setup
	@$(BIN)/moetui

# Without the trainer's packages everything else still works, so their failure is not fatal.
setup: .venv/base.stamp extension
	@$(MAKE) --no-print-directory --silent .venv/train.stamp || \
		echo "torch and megatron-core could not be installed: tiny-moe will not run." >&2

# Tests start many processes, which would each compile what they import.
bytecode: .venv/base.stamp
	@$(BIN)/python -m compileall -q engines profiles tui_app

test: setup bytecode .venv/dev.stamp
	$(BIN)/pytest --numprocesses 4 --dist worksteal

test-rigs: setup bytecode .venv/dev.stamp .rigs/megatron/ready.stamp .rigs/msmodelslim/ready.stamp .rigs/vllm/ready.stamp
	$(BIN)/pytest -m 'slow or rig' --numprocesses 3 --dist worksteal

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup .venv/dev.stamp .rigs/megatron/ready.stamp .rigs/msmodelslim/ready.stamp .rigs/llmcompressor/ready.stamp
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "moetui needs Python 3.11 or 3.12: set PYTHON." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/train.stamp: .venv/base.stamp
	@echo "Installing torch and megatron-core, which takes a few minutes the first time."
	$(INSTALL) '.[train,dts]'
	@touch $@

.venv/dev.stamp: .venv/base.stamp
	$(INSTALL) '.[dev]'
	@touch $@

.rigs/megatron/ready.stamp: constraints.txt $(wildcard tests/rigs/megatron/*.sh) | $(BIN)/pip
	tests/rigs/megatron/setup.sh $(BIN)/python $(@D)
	@touch $@

.rigs/msmodelslim/ready.stamp: tests/rigs/msmodelslim/setup.sh | $(BIN)/pip
	tests/rigs/msmodelslim/setup.sh $(BIN)/python $(@D)
	@touch $@

.rigs/llmcompressor/ready.stamp: tests/rigs/llmcompressor/setup.sh .venv/train.stamp
	tests/rigs/llmcompressor/setup.sh $(BIN)/python $(@D)
	@touch $@

.rigs/vllm/ready.stamp: $(shell find tests/rigs/vllm -type f ! -name '*.pyc') | $(BIN)/pip
	PYTHON=$(abspath $(BIN))/python tests/rigs/vllm/setup.sh $(@D)
	@touch $@

include ext/build.mk
