# Sandboxes need root. Building does not, so only the programs that cargo runs go through sudo.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E)
AS_ROOT := $(if $(SUDO),--config "target.'cfg(unix)'.runner = '$(SUDO)'")
NAME ?= wake

.PHONY: demo test bench setup build lint

## Installs what is missing, builds, and tells the counter's story.
demo: build
	$(SUDO) target/release/loam demo

## Runs every test, on real processes and real gVisor.
test: setup
	cargo $(AS_ROOT) test --locked --workspace

## Runs the benchmark NAME beside its peer. The machine should be idle. ARGS=--help lists its options.
bench: setup
	$(if $(filter store,$(NAME)),scripts/store-peers)
	cargo build --locked --release --workspace
	$(SUDO) target/release/loam-bench $(NAME) $(ARGS)

## Installs runsc and the other programs that Loam runs.
setup:
	@$(SUDO) scripts/setup

## Builds target/release/loam.
build: setup
	cargo build --locked --release --package loam

## Changes nothing. Needs shellcheck, ruff and mypy.
lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run scripts/* demos/python/make-root
	ruff check --no-cache .
	ruff format --no-cache --check .
	mypy --strict --cache-dir=target/mypy demos/python cli/tests
