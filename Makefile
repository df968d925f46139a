# Every target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.15.
# The default is 3.14, for which every test dependency has a build, and otherwise a newer one.
# The last candidate is for pyenv, whose python3 fails when .python-version is not installed.
IS_SUPPORTED := -c 'import sys; sys.exit(sys.version_info < (3, 14))'
PYTHON ?= $(shell for python in python3.14 python3 python3.15 'env PYENV_VERSION=3.15 python3'; do \
    $$python $(IS_SUPPORTED) 2>/dev/null && echo $$python && exit; done; echo python3)
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP)
# The GPU targets have an environment of their own. Choose the toolkit with CUDA=12.
CUDA ?= 13
GPU := .venv/cuda$(CUDA)

.PHONY: example test test-bounds test-python312 test-gpu sanitize benchmark-gpu lint style types layers docs benchmark-tools clean

example: .venv/package
	$(BIN)/python examples/quickstart.py

test: .venv/dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

test-gpu: $(GPU)/ready
	$(GPU)/bin/python -m pytest tests/device

# CuPy's pool would hide a read past the end of one array in the next.
sanitize: $(GPU)/ready
	for tool in memcheck racecheck synccheck; do \
	    compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
	        $(GPU)/bin/python -m pytest tests/device --no-memory-pool || exit 1; \
	done

benchmark-gpu: $(GPU)/ready
	$(GPU)/bin/python benchmarks/gpu.py

# CUDA images ship Python 3.12, which runs the package from source.
PYTHON312 ?= python3.12
test-python312: .venv/python312/ready
	PYTHONPATH=src .venv/python312/bin/python tests/import_all_modules.py

# Every kernel is compiled again, with a check on each index.
test-bounds: .venv/dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest tests/test_soundness.py

lint: style types layers

style: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check

types: .venv/dev
	$(BIN)/mypy

layers: .venv/dev
	$(BIN)/lint-imports

docs: .venv/package
	$(BIN)/python docs/write_parameters.py

benchmark-tools: .venv/package
	$(INSTALL) --editable '.[all]' --group benchmark

clean:
	rm -rf .venv dist

.venv/created: .python-version
	@$(PYTHON) $(IS_SUPPORTED) || { echo "Hornbeam needs Python 3.14 or newer" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) 'pip>=25.1'
	@touch $@

.venv/package: pyproject.toml .venv/created
	$(INSTALL) --editable .
	@touch $@

$(GPU)/ready: pyproject.toml .venv/created
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/python $(PIP) --editable '.[all,cuda$(CUDA)]' hypothesis pandas pytest pytest-timeout pytest-xdist xgboost
	@touch $@

.venv/dev: pyproject.toml .venv/created
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@ .venv/package

.venv/python312/ready: pyproject.toml .venv/created
	$(PYTHON312) -m venv .venv/python312
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	    print(*project["dependencies"], *project["optional-dependencies"]["all"], "numba-cuda", sep="\n")' \
	    > .venv/python312/requirements.txt
	.venv/python312/bin/python $(PIP) --no-compile --requirement .venv/python312/requirements.txt
	@touch $@
