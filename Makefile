# Each target makes the virtual environment that it needs, from the pins in requirements/.
PYTHON ?= python3
ARGS ?= learn Taxi-v4

.PHONY: run test lint bench

run: .venv-run/installed
	.venv-run/bin/glie $(ARGS)

test: .venv-test/installed
	OPENBLAS_NUM_THREADS=1 .venv-test/bin/pytest -n 2 --dist loadfile $(TESTS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports --no-cache

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/run.py $(ONLY)

.venv-%/installed: requirements/%.txt requirements/run.txt pyproject.toml
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check -r $< -e .
	.venv-$*/bin/python -m compileall -q src
	touch $@

# Rewrites the pins, with uv. They name no index, so that any mirror serves them.
COMPILE = uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
.PHONY: pins
pins:
	$(COMPILE) pyproject.toml -o requirements/run.txt
	$(COMPILE) pyproject.toml --all-extras --group test -c requirements/run.txt -o requirements/test.txt
	$(COMPILE) pyproject.toml --group bench -c requirements/run.txt -o requirements/bench.txt
