# Needs only Python and make. uv is fetched into .tools/, and everything else goes into .venv/.
PYTHON ?= python3
UV := .tools/bin/uv
FETCH_UV := -m pip install --quiet --upgrade --target .tools uv==0.13.15
BIN := .venv/bin
# The extra for this machine's GPU, if it has one.
EXTRA ?= $(if $(wildcard /dev/kfd),rocm,$(if $(wildcard /dev/nvidiactl),cuda))
# For ROCm 6 or 7, the release of hip-python to use in place of the locked one: make install
# HIP_PYTHON=6.4. It is remembered until you give another, or HIP_PYTHON= for the locked one.
HIP_PYTHON ?= $(shell cat .venv/hip-python-release 2>/dev/null)
PACKAGES := $(EXTRA)$(HIP_PYTHON)
SYNC := $(UV) sync --frozen --inexact $(addprefix --extra ,$(EXTRA))

.PHONY: run test lint install install-dev

run: install  ## Today's smoke tier. More flags: make run ARGS="--tier daily"
	@$(BIN)/tilewright run $(ARGS)

test: install-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/synced-run-$(PACKAGES)
install-dev: .venv/synced-dev-$(PACKAGES)

# Packages are synced only when the lock file changes, so one that you replace by hand stays.
.venv/synced-%: uv.lock pyproject.toml | $(UV)
	@$(SYNC) $(if $(filter run-%,$*),--no-dev)
	@$(if $(HIP_PYTHON),$(UV) pip install --python $(BIN)/python 'hip-python~=$(HIP_PYTHON).0')
	@echo '$(HIP_PYTHON)' > .venv/hip-python-release
	@rm -f $(filter-out %-$(PACKAGES),$(wildcard .venv/synced-*))
	@$(BIN)/python -m compileall -q -j0 tilewright assets gpu_runner pipelines sampling
	@touch $@

$(UV):
	@if $(PYTHON) -m pip --version >/dev/null 2>&1; then $(PYTHON) $(FETCH_UV); \
	elif $(PYTHON) -m venv .tools/pip; then .tools/pip/bin/python $(FETCH_UV); \
	else echo "This Python has neither pip nor venv. Install python3-venv." >&2; exit 1; fi
