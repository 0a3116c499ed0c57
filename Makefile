PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
OLDEST_RAY := 2.56.0

.PHONY: demo test faults slurm oldest-ray lint bench

demo: .venv/installed
	$(BIN)/reidsearch search quickstart --set train.steps=50 --out $(DEMO)
	$(BIN)/reidsearch report $(DEMO)
	@echo "To use the commands above: . .venv/bin/activate"

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

faults: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup -m slow

slurm: .venv/installed-dev
	$(BIN)/pytest -q -m slurm

oldest-ray: .venv/installed-dev .venv/ray-$(OLDEST_RAY)
	PYTHONPATH=$(CURDIR)/.venv/ray-$(OLDEST_RAY) $(BIN)/pytest -q -n 2 --dist loadfile -m 'not slurm' \
		tests/execution tests/cluster tests/search/test_end_to_end.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks.peers $(MARKET)
	$(BIN)/python -m benchmarks.time_to_target $(MARKET)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,onnx,postgres]'
	touch $@

.venv/ray-$(OLDEST_RAY): | .venv/installed
	$(BIN)/pip install --quiet --no-deps --target $@ ray==$(OLDEST_RAY)
