PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

RUNS ?= runs
DEMO ?= $(RUNS)/quickstart

.PHONY: install demo test lint release

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable ".[dev]"
	@# Pip would compile on one core. Some libraries ship a file for a newer Python, so a failure here is no fault.
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ $(VENV)/lib hf_selfprove || true
	touch $@

demo: install
	$(BIN)/selfprove train gcd/quickstart --output $(DEMO)
	$(BIN)/selfprove eval --model $(DEMO)
	@# Status 1 only says that the verifier rejected a row, which a prover this young may earn.
	$(BIN)/selfprove prove --model $(DEMO) --attempts 4 212 159 46 39 1200 84 -12 18 || test $$? -eq 1

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make release NAMESPACE=you [PUSH_FLAGS=--dry-run] [ADAPTER=folder] [SAMPLES=N]
ADAPTER ?= $(RUNS)/lora_sft
SAMPLES ?= 100000
BUILTINS := $(notdir $(wildcard hf_selfprove/pretrained/*))
ANNOTATIONS := plain paper steps
TRANSCRIPTS_plain := gcd/tl --set data.bound=9999
TRANSCRIPTS_paper := gcd/atl --set data.bound=9999 --set format.options.cutoff=7
TRANSCRIPTS_steps := gcd/best
REPOS := $(BUILTINS:%=$(NAMESPACE)/%-prover) $(NAMESPACE)/gcd-prover-lora \
	$(ANNOTATIONS:%=datasets/$(NAMESPACE)/gcd-transcripts-%)
PUSH := $(BIN)/selfprove push $(REPOS:%=--related %) $(PUSH_FLAGS)

ifneq ($(filter release,$(MAKECMDGOALS)),)
ifeq ($(NAMESPACE),)
$(error Name the user or organisation on the Hub: make release NAMESPACE=you)
endif
endif

.PHONY: login
release: login $(BUILTINS:%=push-builtin-%) push-adapter $(ANNOTATIONS:%=push-transcripts-%)

# First, because building what is missing can take over an hour.
login: install
	$(if $(filter --dry-run,$(PUSH_FLAGS)),,$(BIN)/hf auth whoami)

push-builtin-%: | install
	$(PUSH) builtin:$* $(NAMESPACE)/$*-prover --license mit

push-adapter: $(ADAPTER)/training.json
	$(PUSH) $(ADAPTER) $(NAMESPACE)/gcd-prover-lora --license apache-2.0

push-transcripts-%: $(RUNS)/transcripts-%/selfprove.json
	$(PUSH) $(<D) $(NAMESPACE)/gcd-transcripts-$* --license mit

$(ADAPTER)/training.json: | install
	$(BIN)/selfprove train gcd/lora_sft --output $(ADAPTER)

.PRECIOUS: $(RUNS)/transcripts-%/selfprove.json
$(RUNS)/transcripts-%/selfprove.json: | install
	$(BIN)/selfprove data $(TRANSCRIPTS_$*) --output $(@D) --samples $(SAMPLES)
