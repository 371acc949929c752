PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-all test-arm lint docs bench

install: .venv/.installed

run: .venv/.installed
	$(BIN)/deploy run recipes/resnet.yaml $(ARGS)

# Compiling first spares each process of the tests that work, where PYTHONDONTWRITEBYTECODE is set.
# xdist's own order would leave the slow files, which have few tests, to the end.
test: .venv/.installed-dev
	$(BIN)/python -m compileall -q pipeline plugins
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-all: test
	$(BIN)/pytest -m 'pretrained or slow' $(ARGS)

test-arm: .venv/.installed-dev
	$(BIN)/pytest -m slow tests/arm $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/python docs/generate.py

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# With transformers, so that every recipe in recipes/ runs.
.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[transformers]'
	$(BIN)/python -m compileall -q pipeline plugins
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	$(BIN)/python -m compileall -q pipeline plugins
	touch $@ .venv/.installed
