PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO ?= runs/quickstart

.PHONY: install demo test lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q hf_selfprove
	touch $@

demo: install
	$(BIN)/selfprove train gcd/quickstart --output $(DEMO)
	$(BIN)/selfprove eval --model $(DEMO)
	@# Status 1 only says that the verifier rejected a row, which a prover this young may earn.
	$(BIN)/selfprove prove --model $(DEMO) --attempts 4 212 159 46 39 1200 84 -12 18 || test $$? -eq 1

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
