PYTHON ?= python3.11
SEED ?= 0
RUN ?= runs/demo-$(SEED)
LOGS ?= runs/demo-logs-$(SEED)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
ARMS ?= .venv-arms
ARM_TASK = $(filter pusht-% metaworld-%,$(TASK))
# Tracing and compiling make millions of small objects, which jemalloc does sooner on huge pages.
JEMALLOC = $(wildcard /usr/lib/$(shell uname -m)-linux-gnu/libjemalloc.so.2)
ALLOCATOR = LD_PRELOAD=$(JEMALLOC) MALLOC_CONF=thp:always,oversize_threshold:0 PYTHONMALLOC=malloc

.PHONY: demo demo-logs bench test check lint extras clean

demo: .venv/base
	$(BIN)/planetrun train --env Pendulum-v1 --env-steps 4000 --seed $(SEED) --logdir $(RUN)
	$(BIN)/planetrun visualize $(RUN) --episodes 20

demo-logs: .venv/base
	test -e $(LOGS)/log.npz || $(BIN)/python -m planetrun.envs.demo $(LOGS)/log.npz
	$(BIN)/planetrun import $(LOGS)/log.npz --out $(LOGS)/episodes
	$(BIN)/planetrun inspect $(LOGS)/episodes
	$(BIN)/planetrun train --data $(LOGS)/episodes --seed $(SEED) --logdir $(LOGS)/run
	$(BIN)/planetrun judge $(LOGS)/run --policy $(LOGS)/run --policy random
	$(BIN)/planetrun visualize $(LOGS)/run --env planetrun.envs.demo:Dock --episodes 50

bench: $(if $(ARM_TASK),$(ARMS)/ready,.venv/all)
	$(if $(ARM_TASK),$(ARMS)/bin,$(BIN))/python -m experiments.learning.bench $(TASK) --seed $(SEED) $(ARGS)

test: .venv/all
	$(if $(JEMALLOC),$(ALLOCATOR)) $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 20

check: lint
	$(BIN)/pytest --quiet tests/model tests/policy tests/test_config.py \
		tests/data/test_replay.py tests/data/test_store.py tests/data/test_windows.py

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

extras:
	PYTHON=$(PYTHON) tests/extras.sh

clean:
	rm -rf .venv .venv-arms build dist *.egg-info

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/all: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[dmc,atari,robotics,import,cloud,dev]'
	touch .venv/base $@

# Meta-World pins an older MuJoCo than dm_control takes, so it cannot share .venv. gym-pusht asks for
# pygame and opencv-python, which would overwrite pygame-ce and need a display's libraries.
$(ARMS)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(ARMS)
	grep -v ^mujoco constraints.txt > $(ARMS)/constraints.txt
	$(ARMS)/bin/pip install --quiet --constraint $(ARMS)/constraints.txt --editable . \
		metaworld==3.1.2 pymunk==6.11.1 shapely==2.2.0 opencv-python-headless zarr ai-edge-litert
	$(ARMS)/bin/pip install --quiet --no-deps gym-pusht==0.1.8
	touch $@
