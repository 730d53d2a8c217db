PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint docs bench

setup: .venv/installed

# Gymnasium records videos with MoviePy, whose own requirements would hold Pillow at version 11.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,docs,chat,meshes,guidance,vqa,inpainting,tensorboard]"
	$(BIN)/pip install --quiet decorator imageio imageio-ffmpeg proglog python-dotenv
	$(BIN)/pip install --quiet --no-deps moviepy
	touch $@

demo: setup
	$(BIN)/glimpse-gym compare GlimpseVQA-v0 --dataset shapes-detail --scenes 200 --repeats 1 --perceiver answerer \
		--env reward=answerer glimpses=8

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/mkdocs build --strict

# The peers live in an environment of their own, since the package does not depend on them.
.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet ap-gym aiohttp multimatch-gaze pillow
	.venv-peers/bin/pip install --quiet --no-deps GazeParser
	touch $@

bench: setup .venv-peers/installed
	$(BIN)/python -m benchmarks $(PARTS)
