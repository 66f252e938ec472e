# Each target sets up all that it needs. See docs/install.md.
ifdef ROS_DISTRO
# ROS is built for the system's Python, which pyenv would swap for the one in .python-version.
export PYENV_VERSION ?= system
PYTHON ?= python3
else
PYTHON ?= $(or $(shell command -v python$(file <.python-version)),python3)
endif
# A sourced ROS distribution gets an environment of its own, so that it never meets the ROS wheels.
VENV ?= .venv$(if $(ROS_DISTRO),-$(ROS_DISTRO))
BIN := $(VENV)/bin

.PHONY: demo environment test test-gpu lint

# Complete a scene through the running node. CLOUD=FILE completes your own cloud instead.
demo: $(VENV)/ready-for-demo
	$(BIN)/pc-completion demo $(if $(CLOUD),"$(CLOUD)")

# Only install the package and what it needs to run.
environment: $(VENV)/ready-for-demo

# ARGS goes to pytest, as in: make test ARGS=tests/engine/files
test: $(VENV)/ready-for-test
	$(BIN)/python -m pytest $(ARGS)

test-gpu: $(VENV)/ready-for-test
	PATH="$(abspath $(BIN)):$$PATH" sh tests/run_on_gpu.sh

lint: $(VENV)/ready-for-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/ready-for-demo $(VENV)/ready-for-test: $(VENV)/ready-for-%: setup.py $(wildcard pins/*.txt scripts/*.*)
	@sh scripts/system_packages.sh $(PYTHON) $*
	@$(PYTHON) scripts/environment.py $(VENV) $*
	@touch $@
