# Names the tasks; CMake builds. Each task first installs what it needs and does not find.
BUILD ?= build
CMAKE_FLAGS ?=
SERVER_FLAGS ?= --models pipelines

# With these, another checkout finds this one's objects in the cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

VENV := .venv
BENCH_VENV := $(BUILD)/bench-venv
PYTHON_BENCH := TENSORMILL_BUILD=$(BUILD) $(BENCH_VENV)/bin/python bench/python
SANITIZED := -DTENSORMILL_HIP=OFF -DTENSORMILL_CUDA=OFF -DTENSORMILL_BENCH=OFF
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.cu' '*.h')

.PHONY: build run demo test test-huge test-asan test-tsan test-images soak \
  package lint lint-proto format bench bench-gpu configure

build: configure
	cmake --build $(BUILD) --target product

run: build
	$(BUILD)/bin/tensormill-server $(SERVER_FLAGS)

test: configure $(VENV)/installed
	scripts/install-packages test
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/pytest

demo: build $(VENV)/installed
	scripts/install-packages video
	$(VENV)/bin/python client/examples/demo.py --server $(BUILD)/bin/tensormill-server \
	  --picture $(BUILD)/heatmap.png $${VIDEO:+"$$VIDEO"}

# Adds the tensors past 2^31 elements, which need about 10 GiB.
test-huge: configure
	cmake --build $(BUILD) --target conformance_test
	TENSORMILL_TEST_HUGE=1 $(BUILD)/test/conformance_test --gtest_brief=1

# The whole suite under ASan and UBSan, and a short, seeded run of each fuzzer.
test-asan: $(VENV)/installed
	scripts/install-packages sanitize
	TENSORMILL_SANITIZED=1 $(MAKE) test BUILD=$(BUILD)/asan \
	  CMAKE_FLAGS="$(SANITIZED) -DTENSORMILL_SANITIZE=address -DCMAKE_CXX_COMPILER=clang++"
	$(VENV)/bin/python tests/fuzz/run.py $(BUILD)/asan $(FUZZ_FLAGS)

# gRPC's packaged build makes TSan report falsely, so this leaves it out.
test-tsan:
	$(MAKE) configure BUILD=$(BUILD)/tsan CMAKE_FLAGS="$(SANITIZED) -DTENSORMILL_SANITIZE=thread"
	cmake --build $(BUILD)/tsan --target cpu_test engine_test gpu_test memory_test
	TSAN_OPTIONS=halt_on_error=1 ctest --test-dir $(BUILD)/tsan --output-on-failure \
	  --parallel $$(nproc) -R '^(cpu|engine|gpu|memory)_test$$'

# Builds the images with buildah, which needs root and no registry, and calls the server in each.
test-images: $(VENV)/installed
	scripts/install-packages images
	TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/pytest -m slow -o faulthandler_timeout=7200 \
	  tests/e2e/test_images.py $(IMAGE_FLAGS)

package: build
	cmake --build $(BUILD) --target tensormill_client
	cd $(BUILD) && cpack

soak: build $(VENV)/installed
	TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/python tests/e2e/soak.py $(SOAK_FLAGS)

lint: configure $(VENV)/installed
	scripts/install-packages lint
	clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	cmake --build $(BUILD) --target tensormill_services
	scripts/clang-tidy $(BUILD)

# Needs buf, which Debian lacks.
lint-proto:
	buf lint proto
	buf breaking proto --against proto/released.binpb

format: $(VENV)/installed
	clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format

bench: configure $(BENCH_VENV)/installed $(VENV)/installed
	scripts/install-packages test
	cmake --build $(BUILD) --target benchmarks
	$(PYTHON_BENCH)/kernels.py peers --save $(BUILD)/bench/cpu.json
	$(PYTHON_BENCH)/kernels.py peers --target AVX2
	$(PYTHON_BENCH)/kernels.py growth
	$(PYTHON_BENCH)/kernels.py sweep
	$(BUILD)/bin/tensormill-bench-transport
	$(PYTHON_BENCH)/round_trip.py
	$(PYTHON_BENCH)/video.py
	$(PYTHON_BENCH)/load.py
	TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/python bench/python/serving.py
	$(PYTHON_BENCH)/chart.py $(BUILD)/bench/kernels.png $(BUILD)/bench/*.json

# Needs an NVIDIA GPU with CUDA 13.
bench-gpu: configure $(BENCH_VENV)/installed
	cmake --build $(BUILD) --target benchmarks
	$(BENCH_VENV)/bin/pip install --quiet cupy-cuda13x
	$(PYTHON_BENCH)/kernels.py peers --gpu --save $(BUILD)/bench/gpu.json
	$(PYTHON_BENCH)/kernels.py sweep --gpu
	$(BUILD)/bin/tensormill-bench-transport --parts auto,rate
	$(PYTHON_BENCH)/chart.py $(BUILD)/bench/kernels.png $(BUILD)/bench/*.json

configure:
	scripts/install-packages build
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache $(CMAKE_FLAGS)

$(VENV)/installed: requirements-dev.txt requirements-perf-analyzer.txt
	scripts/install-packages python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements-dev.txt
	$(VENV)/bin/pip install --quiet --no-deps --upgrade --target $(VENV)/perf-analyzer \
	  -r requirements-perf-analyzer.txt
	touch $@

$(BENCH_VENV)/installed: requirements-bench.txt
	scripts/install-packages python
	python3 -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install --quiet -r requirements-bench.txt
	$(BENCH_VENV)/bin/pip install --quiet --no-deps --upgrade --target $(BUILD)/triton \
	  nvidia-pytriton==0.7.0
	touch $@
