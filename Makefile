PYTHON ?= python3
BIN := .venv/bin
# The tests start many Pythons, which must not each compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-quick docs lint gpu

install: .venv/installed

# pip would compile on one core. Some packages hold files for a newer Python, which fail and do no harm.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib || true
	touch $@

demo: install
	$(BIN)/reelcap demo

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) --ignore tests/with_ray -m "not slow"

docs: install
	$(BIN)/python docs/generate.py

gpu: install
	timeout 600 $(BIN)/python benchmarks/gpu.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
