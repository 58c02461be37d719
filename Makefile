PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
DEMO ?= fxflow-demo
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo docs test test-long lint csim cosim bench bench-long bench-boards clean

demo: $(READY)
	$(BIN)/fxflow demo -o $(DEMO)

# Tests start many interpreters, which would each compile the sources if bytecode is not written.
test: lint
	$(BIN)/python -m compileall -q fxflow rtl_sim hls_templates
	$(BIN)/fxflow tools install
	$(PYTEST) -m "not slow"

test-long: $(READY)
	$(BIN)/fxflow tools install
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tests/check_import_cycles.py

# All 2,000 test images through the demo's C++ or RTL.
csim cosim: $(DEMO)/design.json
	$(BIN)/fxflow $@ $(DEMO) --data mnist

$(DEMO)/design.json: | $(READY)
	$(BIN)/fxflow demo -o $(DEMO)

docs: $(READY)
	$(BIN)/python docs/generate_cli_reference.py

# Benchmarks rewrite their tables in docs/benchmarks.md, which lists their requirements.
bench: $(READY)
	$(BIN)/fxflow tools install
	for name in commands model_sizes emulator turnaround release; do \
		$(BIN)/python -m benchmarks.$$name || exit 1; \
	done

bench-long: $(READY)
	$(BIN)/fxflow tools install
	for name in models extended_models recurrent onnx_node_tests random_graphs faults proofs mlperf_tiny estimates hls_memory ports hardware \
			trained_tasks search search_ablation finetuning loadable_weights; do \
		$(BIN)/python -m benchmarks.$$name || exit 1; \
	done
	FXFLOW_VERIFY_MANUAL=1 $(BIN)/pytest tests/test_manual.py

bench-boards: $(READY)
	$(BIN)/pip install --quiet --editable '.[boards]'
	$(BIN)/fxflow tools install
	$(BIN)/python -m benchmarks.boards

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf build dist *.egg-info .hypothesis .*_cache
