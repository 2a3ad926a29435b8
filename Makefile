PYTHON ?= python3
BIN := .venv/bin
# The tests start many Pythons, which must not each compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-quick docs lint gpu gpu-kit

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

# A GPU machine with no network gets the packages that it lacks in one file, for Python 3.12 on x86-64.
gpu-kit: install
	rm -rf .gpu-kit
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps --target .gpu-kit \
		--python-version 3.12 $(foreach glibc,17 24 27 28,--platform manylinux_2_$(glibc)_x86_64) \
		--constraint constraints.txt --requirement benchmarks/gpu_kit.txt
	tar -c .gpu-kit | xz -T0 --x86 --lzma2=preset=4 > gpu-kit.tar.xz
	rm -r .gpu-kit

.gpu-kit: gpu-kit.tar.xz
	tar -xmf $<

ifeq ($(wildcard gpu-kit.tar.xz .venv/installed),gpu-kit.tar.xz)
gpu: .gpu-kit
	PYTHONPATH=$(CURDIR):$(CURDIR)/.gpu-kit $(PYTHON) -u benchmarks/gpu.py $(OPTIONS)
else
gpu: install
	$(BIN)/python -u benchmarks/gpu.py $(OPTIONS)
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
