# `make run` and `make test` install what is missing, and need nothing else.
BUILD ?= build
JOBS ?= $(shell nproc)
ARCH ?= sm_90
WHEEL_PYTHON ?= python3
PYTHON = PYTHONPATH=$(BUILD)/python .venv/bin/python

.PHONY: all run wheel build-tests test test-torch gpu-check measure fit fit-check lint format generate docs corpus clean

all:
	tools/setup build
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target normrun normrun_program

run: all
	$(BUILD)/normrun run graphs/examples/layernorm_cudnn_sample.json --verify

wheel:
	tools/setup wheel
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/wheel $(BUILD) $(WHEEL_PYTHON)

build-tests:
	tools/setup test
	cmake -S . -B $(BUILD) -DNORMRUN_TESTS=ON -DNORMRUN_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS)

test: build-tests
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

# Downloads PyTorch. Compiling all its modules beforehand would take longer than the tests.
test-torch: build-tests
	.venv/bin/pip install --quiet --no-compile --requirement tests/torch/requirements.txt
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest -q -n $(JOBS) --maxprocesses 4 --dist loadfile tests/torch

# A build that was carried here has no CMake cache, and is checked as it is.
gpu-check: $(if $(wildcard $(BUILD)/bin/normrun),,gpu-check-build)
	tools/gpu_check $(BUILD)

.PHONY: gpu-check-build
gpu-check-build: build-tests
	.venv/bin/pip install --quiet --no-compile --requirement tests/torch/requirements.txt

measure: all
	PYTHONPATH=tools python3 -m cost_model.measure $(GRAPHS) --stored --program $(BUILD)/normrun \
	  --output tools/cost_model/timings/$(ARCH).jsonl.xz

fit fit-check: build-tests
	.venv/bin/pip install --quiet scipy
	cmake --build $(BUILD) --parallel $(JOBS) --target normrun_cost_features
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tools .venv/bin/python -m cost_model.fit $(ARCH) \
	  --features $(BUILD)/normrun_cost_features $(if $(filter fit-check,$@),--check)

lint:
	tools/setup lint
	tools/lint $(BUILD)/lint $(JOBS)

format:
	tools/setup lint
	git ls-files '*.cpp' '*.hpp' '*.cuh' '*.c' '*.h' | xargs clang-format-14 -i
	.venv/bin/ruff format .

# Rewrites the files that come from the op table.
generate docs: all
	python3 tools/generate.py $(BUILD)/normrun

corpus: build-tests
	.venv/bin/pip install --quiet --requirement tests/torch/requirements.txt
	$(PYTHON) tools/make_corpus.py

clean:
	rm -rf $(BUILD)
