# Every target sets up .venv first. ARGS holds overrides, quoted as in a shell:
#   make mekd-table6 ARGS="dataset=folder dataset.root='/data/my survey' budget=quick seeds=[0]"
unexport ARGS
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
UAVSEG := set -f; $(BIN)/uavseg
# mekd-table6 for experiments/mekd/table6.yaml, and so on.
TABLES := $(subst /,-,$(patsubst experiments/%.yaml,%,$(wildcard experiments/*/*.yaml)))

.PHONY: help install demo test pytest lint lock docs tables figures thindyunet-table1 bench gpu-check $(TABLES)

help:
	@echo "make demo                train briefly on generated scenes, print a table, write a report"
	@echo "make test                ruff, mypy and pytest"
	@echo "make docs                write the reference of settings and commands"
	@echo "make lock                after an edit: check the golden values, and update the lock file"
	@echo "make mekd-tableN         train and render a table of the MEKD paper (N: 1 to 13)"
	@echo "make thindyunet-tableN   or of the ThinDyUNet paper (N: 1, 3 to 7)"
	@printf 'make %-19s a table of our own recipes\n' $(filter-out mekd-% thindyunet-%,$(TABLES))
	@echo "make figures             the papers' figures"
	@echo "make tables              all tables and figures, and one report page"
	@echo "make bench               speed and memory, each beside its baseline"
	@echo "make gpu-check           the GPU benchmarks, and the tests of the CUDA kernels"

install: $(VENV)/installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ $(VENV)/installed

demo: install
	$(UAVSEG) demo $(value ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint pytest

pytest: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(value ARGS)

lock: $(VENV)/installed-dev
	$(BIN)/python -m tests.golden.lock $(value ARGS)

docs: install
	$(BIN)/python -m tools.generate_reference

$(TABLES): install
	$(UAVSEG) table $(subst -,/,$@) $(value ARGS)

figures: install
	$(UAVSEG) table figures $(value ARGS)

thindyunet-table1: install
	$(UAVSEG) check --dataset drones $(value ARGS)

# Table 1 is a check of the data, which takes no flags such as --plan.
tables: install $(if $(filter --%,$(value ARGS)),,thindyunet-table1)
	$(UAVSEG) table all $(value ARGS)

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(value ARGS)

gpu-check: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.gpu_check
