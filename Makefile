# Names the tasks; CMake builds. Each task first installs what it needs and does not find.
BUILD ?= build
CMAKE_FLAGS ?=
SERVER_FLAGS ?= --models pipelines
# The flavour of ONNX Runtime: cpu, vulkan, migraphx, cuda or openvino.
NETWORK_RUNTIME ?= cpu
SCHEMA ?= client/python/src/tensormill/schema.binpb

# With these, another checkout finds this one's objects in the cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
# Where downloaded weights are kept.
export HF_HUB_CACHE ?= $(abspath $(BUILD))/huggingface
# Tests and benchmarks load ONNX Runtime themselves, and it would report their use to its makers.
export ORT_DISABLE_TELEMETRY := 1

VENV := .venv
BENCH_VENV := $(BUILD)/bench-venv
NETWORKS := $(BUILD)/networks
PYTHON_BENCH := TENSORMILL_BUILD=$(BUILD) $(BENCH_VENV)/bin/python bench/python
SANITIZED := -DTENSORMILL_HIP=OFF -DTENSORMILL_CUDA=OFF -DTENSORMILL_BENCH=OFF \
  -DTENSORMILL_NATIVE=ON
ARM64 := $(abspath $(BUILD))/arm64
ARM64_TESTS := ctest --test-dir $(ARM64) --output-on-failure --parallel $$(nproc) \
  -R '^(conformance|core|cpu|plan)_test$$'
PYTEST := TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/pytest
# Tests spend much of their time waiting, so there is one more worker than cores.
WORKERS = $(shell echo $$(($$(nproc) < 8 ? $$(nproc) + 1 : 8)))
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.cu' '*.h')

.PHONY: build run demo test test-huge test-crashes test-torch test-asan test-asan-simd test-tsan \
  test-images soak package lint lint-proto format schema bench bench-gpu configure \
  demo-detect example-networks test-scenes test-detector test-networks test-arm64 test-ubuntu

build: configure
	cmake --build $(BUILD) --target product

run: build
	$(BUILD)/bin/tensormill-server --network-runtime $(NETWORK_RUNTIME) $(SERVER_FLAGS)

test: configure $(VENV)/installed
	scripts/install-packages test
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	$(PYTEST) --numprocesses $(WORKERS) --dist worksteal

demo: build $(VENV)/installed
	scripts/install-packages video
	$(VENV)/bin/python client/examples/demo.py --server $(BUILD)/bin/tensormill-server \
	  --picture $(BUILD)/heatmap.png $${VIDEO:+"$$VIDEO"}

demo-detect: build $(BENCH_VENV)/exporters
	scripts/install-packages video
	$(BENCH_VENV)/bin/python client/examples/export_networks.py $(NETWORKS) detr
	$(BENCH_VENV)/bin/python client/examples/demo_detect.py --server $(BUILD)/bin/tensormill-server \
	  --models $(NETWORKS) --picture $(BUILD)/detections.png $${VIDEO:+"$$VIDEO"}

# The cookbook's trained networks and their pipelines, as a folder for --models.
example-networks: $(BENCH_VENV)/exporters
	$(BENCH_VENV)/bin/python client/examples/export_networks.py $(NETWORKS) detr resnet18 minilm

# Adds the tensors past 2^31 elements, which need about 10 GiB.
test-huge: configure
	cmake --build $(BUILD) --target conformance_test
	TENSORMILL_TEST_HUGE=1 $(BUILD)/test/conformance_test --gtest_brief=1

# 100,000 of Frigate's detections with repeated handshakes, which must leave memory flat.
test-detector: build $(VENV)/installed
	$(PYTEST) -m slow -s tests/e2e/test_detector_handshake.py

# The Frigate companion's rates of hits and false alarms, on seeded scenes.
test-scenes: build $(VENV)/installed
	scripts/install-packages video fonts-dejavu-core
	$(PYTEST) -m slow -s -o faulthandler_timeout=3600 tests/e2e/test_frigate_pictures.py

# Kills a server 200 times under writing load.
test-crashes: build $(VENV)/installed
	$(PYTEST) -m slow -s tests/e2e/test_crashes.py

# Checks pipelines, the cookbook and tensors with PyTorch, which takes gigabytes to install.
test-torch: build $(BENCH_VENV)/installed
	scripts/install-packages video
	TENSORMILL_BUILD=$(BUILD) $(BENCH_VENV)/bin/python tests/e2e/torch_jobs.py
	TENSORMILL_BUILD=$(BUILD) $(BENCH_VENV)/bin/python tests/e2e/torch_tensors.py

# Checks trained networks in the server against PyTorch.
test-networks: build example-networks
	scripts/install-packages video
	TENSORMILL_BUILD=$(BUILD) $(BENCH_VENV)/bin/python tests/e2e/real_networks.py

# The whole suite under ASan and UBSan, and a short, seeded run of each fuzzer.
test-asan: $(VENV)/installed
	scripts/install-packages sanitize
	TENSORMILL_SANITIZED=1 $(MAKE) test BUILD=$(BUILD)/asan \
	  CMAKE_FLAGS="$(SANITIZED) -DTENSORMILL_SANITIZE=address -DCMAKE_CXX_COMPILER=clang++"
	$(VENV)/bin/python tests/fuzz/run.py $(BUILD)/asan $(FUZZ_FLAGS)

# The kernel tests under ASan and UBSan on every SIMD target, not only this CPU's best.
test-asan-simd:
	scripts/install-packages sanitize
	$(MAKE) configure BUILD=$(BUILD)/asan-simd CMAKE_FLAGS="$(SANITIZED) -DTENSORMILL_NATIVE=OFF \
	  -DTENSORMILL_SANITIZE=address -DCMAKE_CXX_COMPILER=clang++"
	cmake --build $(BUILD)/asan-simd --target conformance_test cpu_test
	ctest --test-dir $(BUILD)/asan-simd --output-on-failure --parallel $$(nproc) \
	  -R '^(conformance|cpu)_test$$'

# gRPC's packaged build makes TSan report falsely, so this leaves it out.
test-tsan:
	$(MAKE) configure BUILD=$(BUILD)/tsan CMAKE_FLAGS="$(SANITIZED) -DTENSORMILL_SANITIZE=thread"
	cmake --build $(BUILD)/tsan --target cpu_test direct_test engine_test gpu_test memory_test \
	  networks_test
	TSAN_OPTIONS="halt_on_error=1 suppressions='$(CURDIR)/tests/tsan.supp'" \
	  ctest --test-dir $(BUILD)/tsan --output-on-failure \
	  --parallel $$(nproc) -R '^(cpu|direct|engine|gpu|memory|networks)_test$$'

# Builds the images with buildah, which needs root and no registry, and calls the server in each.
test-images: $(VENV)/installed
	scripts/install-packages images
	$(PYTEST) -m slow -o faulthandler_timeout=7200 tests/e2e/test_images.py $(IMAGE_FLAGS)

# Cross-compiles, and runs the kernel tests under qemu as a Raspberry Pi 4 and as a server's CPU.
test-arm64: $(ARM64)/sysroot $(VENV)/installed
	scripts/install-packages arm64 curl
	$(MAKE) configure BUILD=$(ARM64) CMAKE_FLAGS="--toolchain cmake/arm64.cmake -DCMAKE_SYSROOT=$< \
	  -DTENSORMILL_HIP=OFF -DTENSORMILL_CUDA=OFF -DTENSORMILL_BENCH=OFF -DTENSORMILL_WERROR=ON"
	cmake --build $(ARM64) --target product pi4_features conformance_test core_test cpu_test plan_test
	QEMU_CPU=cortex-a72 QEMU_SET_ENV=LD_PRELOAD=$(ARM64)/test/libpi4_features.so $(ARM64_TESTS)
	QEMU_CPU=neoverse-n1 $(ARM64_TESTS)
	$(PYTEST) -m slow -k arm64 tests/e2e/test_hosts.py

# Follows the README in a bare Ubuntu 24.04, which needs root, and calls that server.
test-ubuntu: $(VENV)/installed
	scripts/install-packages debootstrap git curl
	scripts/build-in-ubuntu $(BUILD)/ubuntu
	$(PYTEST) -m slow -k ubuntu tests/e2e/test_hosts.py

package: build
	cmake --build $(BUILD) --target tensormill_client
	cd $(BUILD) && cpack

soak: build $(VENV)/installed
	TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/python tests/e2e/soak.py $(SOAK_FLAGS)

lint: $(VENV)/installed
	scripts/install-packages lint
	clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	$(MAKE) configure BUILD=$(BUILD)/lint
	cmake --build $(BUILD)/lint --target generated_sources
	scripts/clang-tidy $(BUILD)/lint

# Needs buf, which Debian lacks.
lint-proto:
	buf lint proto
	buf breaking proto --against proto/released.binpb

format: $(VENV)/installed
	clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format

# The Python client's copy of proto/. A test fails if it differs from what this writes.
schema:
	command -v protoc >/dev/null || scripts/install-packages build
	protoc -Iproto --include_imports tensormill/v1/service.proto tensormill/v1/pipeline.proto \
	  grpc/health/v1/health.proto -o $(SCHEMA)

bench: configure $(BENCH_VENV)/installed $(VENV)/installed
	scripts/install-packages test
	cmake --build $(BUILD) --target benchmarks
	$(PYTHON_BENCH)/kernels.py peers --save $(BUILD)/bench/cpu.json
	$(PYTHON_BENCH)/kernels.py peers --target AVX2
	$(PYTHON_BENCH)/kernels.py growth
	$(PYTHON_BENCH)/kernels.py sweep
	$(BUILD)/bin/tensormill-bench-transport
	$(PYTHON_BENCH)/calls.py
	$(PYTHON_BENCH)/round_trip.py
	$(PYTHON_BENCH)/jobs.py
	$(PYTHON_BENCH)/video.py
	$(PYTHON_BENCH)/nms.py
	$(PYTHON_BENCH)/photos.py
	$(PYTHON_BENCH)/networks.py
	$(PYTHON_BENCH)/load.py
	$(PYTHON_BENCH)/crowd.py
	$(PYTHON_BENCH)/store.py
	TENSORMILL_BUILD=$(BUILD) $(VENV)/bin/python bench/python/serving.py
	$(PYTHON_BENCH)/chart.py $(BUILD)/bench/kernels.png $(BUILD)/bench/*.json

# Needs an NVIDIA GPU with CUDA 13.
bench-gpu: NETWORK_RUNTIME = vulkan
bench-gpu: configure $(BENCH_VENV)/installed
	cmake --build $(BUILD) --target benchmarks
	$(BENCH_VENV)/bin/pip install --quiet cupy-cuda13x
	$(PYTHON_BENCH)/kernels.py peers --gpu --save $(BUILD)/bench/gpu.json
	$(PYTHON_BENCH)/kernels.py sweep --gpu
	$(BUILD)/bin/tensormill-bench-transport --parts auto,rate
	$(PYTHON_BENCH)/gpu_round_trip.py
	$(PYTHON_BENCH)/gpu_jobs.py
	$(PYTHON_BENCH)/gpu_networks.py
	$(PYTHON_BENCH)/chart.py $(BUILD)/bench/kernels.png $(BUILD)/bench/*.json

configure:
	scripts/install-packages build networks-$(NETWORK_RUNTIME)
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -DTENSORMILL_NETWORK_RUNTIME=$(NETWORK_RUNTIME) $(CMAKE_FLAGS)

# The libraries for arm64, from this machine's release of Debian.
$(ARM64)/sysroot: scripts/install-packages
	scripts/unpack-packages --arch arm64 --with-dependencies \
	  $$(. /etc/os-release && echo $$VERSION_CODENAME) $@ \
	  $$(scripts/install-packages --list libraries) libgomp1 libstdc++6
	touch $@

$(VENV)/installed: requirements-dev.txt requirements-perf-analyzer.txt \
  requirements-stock-clients.txt
	scripts/install-packages python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements-dev.txt
	$(VENV)/bin/pip install --quiet --no-deps --upgrade --target $(VENV)/perf-analyzer \
	  -r requirements-perf-analyzer.txt
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --ignore-requires-python --upgrade \
	  --target $(VENV)/stock-clients -r requirements-stock-clients.txt
	touch $@

# One environment serves the exporters and the benchmarks, so that PyTorch is installed once.
$(BENCH_VENV)/exporters: requirements-networks.txt
	scripts/install-packages python
	python3 -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install -r requirements-networks.txt
	touch $@

$(BENCH_VENV)/installed: requirements-bench.txt $(BENCH_VENV)/exporters
	$(BENCH_VENV)/bin/pip install --quiet -r requirements-bench.txt
	$(BENCH_VENV)/bin/pip install --quiet --no-deps --upgrade --target $(BUILD)/triton \
	  nvidia-pytriton==0.7.0
	touch $@
