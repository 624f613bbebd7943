# `make run` and `make test` install what is missing, and need nothing else.
BUILD ?= build
JOBS ?= $(shell nproc)

.PHONY: all run test lint format docs clean

all:
	tools/setup build
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target normrun normrun_program

run: all
	$(BUILD)/normrun run graphs/examples/layernorm_cudnn_sample.json --verify

test:
	tools/setup test
	cmake -S . -B $(BUILD) -DNORMRUN_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

lint:
	tools/setup lint
	tools/lint $(BUILD)/lint $(JOBS)

format:
	tools/setup lint
	git ls-files '*.cpp' '*.hpp' '*.cuh' '*.c' '*.h' | xargs clang-format-14 -i
	.venv/bin/ruff format .

# Rewrites the files that come from the op table.
docs: all
	$(BUILD)/normrun ops --schema | python3 -m json.tool --indent 1 >graphs/schema.json
	sed -i '/^| Op |/,$$d' docs/ops.md
	$(BUILD)/normrun ops >>docs/ops.md

clean:
	rm -rf $(BUILD)
