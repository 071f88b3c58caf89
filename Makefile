# Sandboxes need root. Building does not, so only the programs that cargo runs go through sudo.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E)
AS_ROOT := $(if $(SUDO),--config "target.'cfg(unix)'.runner = '$(SUDO)'")
NAME ?= wake
SEED ?= 1
DURATION ?= 120
ENGINE ?= fjall
JEPSEN := $(SUDO) target/debug/loam-jepsen
PLANTED := $(JEPSEN) --loam target/debug/loam-planted --planted

.PHONY: demo test interop jepsen jepsen-short bench setup build lint

## Installs what is missing, builds, and tells the counter's story.
demo: build
	$(SUDO) target/release/loam demo

## Runs every test, on real processes and real gVisor.
test: setup
	cargo $(AS_ROOT) test --locked --workspace
	$(MAKE) jepsen-short

## Replays the known clients' calls with grpcurl. It comes from conda-forge, which needs micromamba.
interop: setup
	[ -x target/grpcurl/bin/grpcurl ] || micromamba create --quiet --yes --root-prefix $(CURDIR)/target/mamba \
		--prefix $(CURDIR)/target/grpcurl --override-channels --channel conda-forge grpcurl
	cargo build --locked --workspace
	cd cli/tests/python && $(SUDO) env LOAM=$(CURDIR)/target/debug/loam GRPCURL=$(CURDIR)/target/grpcurl/bin/grpcurl \
		no_proxy='*' /usr/bin/python3 -B -m unittest test_grpcurl

## Runs the servers under the faults that SEED picks. FAULTS and WORKLOADS narrow it; ARGS passes other options.
jepsen: setup
	cargo build --locked --workspace
	$(JEPSEN) --seed $(SEED) --seconds $(DURATION) --engine $(ENGINE) \
		$(if $(FAULTS),--faults $(FAULTS)) $(if $(WORKLOADS),--workloads $(WORKLOADS)) $(ARGS)

## Runs every fault once on each engine, and shows that the harness catches the planted bugs.
jepsen-short: setup
	cargo build --locked --workspace --features loam/planted-bugs
	cp --remove-destination target/debug/loam target/debug/loam-planted
	cargo build --locked --workspace
	$(JEPSEN) --seed 1 --engine fjall
	$(JEPSEN) --seed 2 --engine sled
	$(PLANTED) stale-read --workloads register,append --faults majority,majority,majority --pace 50
	$(PLANTED) early-ack --workloads register,append --faults power-cut --snapshot-every 100000
	$(PLANTED) double-apply --workloads append --faults lost-reply,lost-reply --pace 50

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
