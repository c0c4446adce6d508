PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

export ABUT_MODELS ?= $(abspath $(VENV))/models
EXPORT := $(abspath $(VENV))/exporters/bin

.PHONY: demo test test-torch test-arm sweep-torch sweep-onnx lint docs models bench

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/lit -sv test
	$(BIN)/pytest -q -n auto -m "not peers and not arm"

test-torch: $(VENV)/.installed-test $(VENV)/.installed-peers
	$(BIN)/pytest -q -m peers

test-arm: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto -m arm

sweep-torch: $(VENV)/.installed-peers
	$(BIN)/python test/sweeps/torch_ops.py $(VENV)/torch_ops.jsonl $(ARGS)

sweep-onnx: $(VENV)/.installed-test
	$(BIN)/python test/sweeps/onnx_nodes.py $(ARGS)

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

models: $(ABUT_MODELS)/.written

BENCH ?= compare
bench: $(VENV)/.installed-peers $(ABUT_MODELS)/.written
	$(BIN)/pip install -q --no-deps openvino  # Its only other dependency is its telemetry.
	$(BIN)/python benchmarks/$(BENCH).py $(ARGS)

# The exporters pin other versions than the peers do.
$(ABUT_MODELS)/.written: benchmarks/models.py
	$(PYTHON) -m venv $(VENV)/exporters
	$(EXPORT)/pip install -q torch==2.13.0 onnx onnxscript onnxruntime pillow \
	  transformers==4.57.6 optimum-onnx==0.1.0
	$(EXPORT)/pip install -q --no-deps timm torchvision==0.28.0
	$(EXPORT)/python benchmarks/models.py
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
