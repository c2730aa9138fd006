PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

RUNS ?= runs
DEMO ?= $(RUNS)/quickstart

.PHONY: install demo test test-oldest test-newest resolve lint site gpu-bundle gpu-check paper release

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable ".[dev,docs]"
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

# The quick tests at either end of the supported versions, each in a venv of its own, which also has deepspeed and
# bitsandbytes.
test-oldest: VERSIONS := --constraint constraints-oldest.txt
test-newest: VERSIONS := --upgrade
test-oldest test-newest: test-%: install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)-$*
	$(BIN)/uv pip install --quiet --python $(VENV)-$* $(VERSIONS) --editable ".[dev]"
	$(BIN)/uv pip install --quiet --python $(VENV)-$* $(filter-out --upgrade,$(VERSIONS)) bitsandbytes deepspeed setuptools
	PATH="$(abspath $(VENV)-$*)/bin:$$PATH" PYTHONDONTWRITEBYTECODE= pytest -m quick --numprocesses 2 --dist loadfile

# Whether the requirements can be met beside vLLM, and in an exported Space. Nothing is installed.
RESOLVE := $(BIN)/uv pip compile --quiet --python $(BIN)/python --python-platform x86_64-manylinux_2_36
SPACE := dist/space

resolve: install
	echo 'trl[vllm]' | $(RESOLVE) --extra demo pyproject.toml - > /dev/null
	echo 'trl[vllm]' | $(RESOLVE) --extra demo --constraint constraints-oldest.txt pyproject.toml - > /dev/null
	rm -rf $(SPACE)
	$(BIN)/selfprove export builtin:gcd $(SPACE) --space
	@# If a Space names a version of Gradio, the Hub installs that too, with these extras.
	sed -n 's/^sdk_version: /gradio[oauth,mcp]==/p' $(SPACE)/README.md | $(RESOLVE) $(SPACE)/requirements.txt - > /dev/null

# For a GPU machine with no network: `make gpu-bundle` here, copy the checkout with dist/, and `make gpu-check` there.
DEVICE ?= cuda
REPORT ?= gpu-check.json
BUNDLE := dist/gpu-bundle
BUNDLE_PYTHON ?= 3.12

gpu-bundle: install
	rm -rf $(BUNDLE)
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --python-version $(BUNDLE_PYTHON) --dest $(BUNDLE) \
		--requirement benchmarks/gpu_bundle.txt
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(BUNDLE) .

ifeq ($(wildcard $(BUNDLE))$(filter command line,$(origin PYTHON)),)
gpu-check paper: PYTHON := $(BIN)/python
gpu-check paper: install
endif
UNPACK = $(if $(wildcard $(BUNDLE)),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $(BUNDLE)/site $(BUNDLE)/*.whl)

gpu-check:
	$(UNPACK)
	PYTHONPATH=.:$(BUNDLE)/site $(PYTHON) benchmarks/gpu_check.py --device $(DEVICE) --output $(REPORT)

# The paper's table. Each call works for at most MINUTES; repeat it until it succeeds. SCALE=0.1 trains a tenth as long.
MINUTES ?= 9
SCALE ?= 1

paper:
	$(UNPACK)
	PYTHONPATH=.:$(BUNDLE)/site $(PYTHON) benchmarks/paper.py --device $(DEVICE) --output $(RUNS)/paper \
		--minutes $(MINUTES) --scale $(SCALE)

# The documentation, in site/. A broken link fails the build.
site: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --site-dir site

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
