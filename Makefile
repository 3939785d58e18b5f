# Each target installs what it lacks. Paths stay relative, so the checkout's may hold spaces.

PYTHON ?= python3
PYTEST_FLAGS ?=
# For `enforcing`, `benchmark-enforcement` and `test-returns`.
BACKEND ?= pks
RULES ?= configs/returns.toml
# A pattern of the kernels that `benchmark-returns` builds, or of `benchmark-programs`' workloads.
CASES ?= *

INSTALL := sh toolchain/bulkhead_toolchain/install_packages.sh
RUN := .venv/bin/python -m
BULKHEAD := $(RUN) bulkhead
PYTEST := $(RUN) pytest $(PYTEST_FLAGS)
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile
LINUX := /usr/src/linux-source-6.12.tar.xz
BUILD := $(BULKHEAD) kernel build --source $(LINUX) --config configs/demo.config
MODULES := --module tests/guest --module build/sample
SUFFIX := $(if $(filter pku,$(BACKEND)),-pku)
RECOVERY_TESTS := analyzer/tests/test_recovery.py
CHECKPATCH := build/checkpatch/checkpatch.pl
# C in these folders has Linux's style, and all other C and C++ has LLVM's.
LINUX_STYLE := kernel-glue/bulkhead_kernel/monitor kernel-glue/bulkhead_kernel/ctl \
	kernel-glue/bulkhead_kernel/linux kernel-glue/bulkhead_kernel/keys \
	kernel-glue/tests/fuzz programs/bulkhead_programs/modules tests/guest tests/drivers

.PHONY: help demo test quick lint fuzz benchmark benchmark-distribution benchmark-enforcement \
	benchmark-modules benchmark-debian test-debian test-drivers test-faults test-kernels test-lockdep test-pku soak test-recovery enforcing \
	benchmark-returns test-returns benchmark-programs benchmark-signing test-programs \
	test-tutorial notebooks examples tools test-tools kernel
# apt takes one caller at a time, and the long steps use every CPU themselves.
.NOTPARALLEL:

help:
	@echo 'make demo          build Linux 6.12, derive its policy, and enforce it under QEMU'
	@echo 'make test          run the linters and the tests'
	@echo 'make quick         run the tests that take under a minute together'
	@echo 'make lint          run the linters and the type checker'
	@echo 'make fuzz          fuzz the blob parser for ten minutes'
	@echo 'make benchmark     measure the analysis on the demo kernel'
	@echo 'make benchmark-modules       measure its growth, and its blind spots, on 1,000 modules with IR'
	@echo 'make benchmark-distribution  measure it on the 4,000 modules of Debian'"'"'s kernel'
	@echo 'make benchmark-enforcement   count what enforcement costs, and what a module can write'
	@echo 'make benchmark-debian        count what it costs with Debian'"'"'s options'
	@echo 'make benchmark-returns       count what the shadow stack costs, by scope'
	@echo 'make benchmark-programs      count what groups cost in nginx and Memcached'
	@echo 'make benchmark-signing       count what signed returns cost on arm64'
	@echo 'make test-debian   install the packages on a Debian machine under QEMU, and live with them'
	@echo 'make test-drivers  run the optional tests of more drivers, from SCSI to XFS'
	@echo 'make test-faults   inject 10,000 seeded faults with the rights of real modules'
	@echo 'make test-kernels  run the optional tests, on other kernels'
	@echo 'make test-lockdep  unwind failed modules in a small kernel with lockdep'
	@echo 'make test-pku      run the enforcing kernel'"'"'s tests with user keys'
	@echo 'make test-programs build Memcached and SQLite with a policy, and run their tests'
	@echo 'make test-returns  test the shadow stack in the core, and with all test drivers'
	@echo 'make test-tutorial run docs/tutorial.md outside the checkout'
	@echo 'make test-recovery run the optional tests of angr and Ghidra'
	@echo 'make soak          build a kernel with preemption, and run it for ten minutes under enforce'
	@echo 'make notebooks     open the review notebooks in JupyterLab'
	@echo 'make examples      derive the example policies of the notebooks again'

demo: kernel
	$(BULKHEAD) analyze build/demo -o build/policy.json >/dev/null
	$(BULKHEAD) report build/policy.json -o build/report.html
	$(BULKHEAD) generate build/policy.json --format blob -o build/policy.blob
	$(BULKHEAD) generate build/policy.json --format c -o build/tables.c
	$(CC) -Wall -Wextra -Werror -c build/tables.c -o build/tables.o
	@$(BULKHEAD) summary build/policy.json
	@echo
	@echo 'The policy and build/report.html are ready. Next, a kernel that enforces it.'
	@$(MAKE) --no-print-directory enforcing
	$(BULKHEAD) vm build/enforcing --cpus 2 --add demo --add /usr/sbin/ip --add /usr/sbin/nft \
		-- sh -ec 'sh demo/traffic.sh; bulkheadctl status; sh demo/stray_write.sh'
	@echo
	@echo 'Last, file systems and block drivers of Linux do real work under the same policy.'
	$(BULKHEAD) vm build/enforcing --cpus 2 --add demo --add /usr/sbin/mkfs.exfat \
		--add /usr/sbin/fsck.exfat --add /usr/sbin/dmsetup -- sh demo/storage.sh
	@echo
	@echo 'To review the policy, open build/report.html'
	@echo 'To put `bulkhead` on your PATH: . .venv/bin/activate'

# A guest runs on one thread. The kernels are built first, so that the workers only read them.
test: lint test-tools enforcing
	$(PYTEST) $(PARALLEL)

quick: test-tools
	$(PYTEST) $(PARALLEL) -q -m 'not kernel and not slow and not optional'

lint: .venv/.installed $(CHECKPATCH)
	@$(INSTALL) lint
	$(RUN) ruff check
	$(RUN) ruff format --check
	find . \( -path './.*' -o -path ./build -o -path ./dist $(LINUX_STYLE:%=-o -path ./%) \) \
		-prune -o \( -name '*.[ch]' -o -name '*.cpp' \) -exec clang-format-19 --dry-run --Werror {} +
	find $(wildcard $(LINUX_STYLE)) -type f \
		\( -name '*.[chS]' -o -name Kconfig -o -name Makefile -o -name Kbuild \) \
		-exec perl $(CHECKPATCH) --no-tree --terse --show-types --file {} +
	$(RUN) mypy --strict

fuzz: .venv/.installed
	@$(INSTALL) llvm fuzz
	PYTHONPATH=tests .venv/bin/python kernel-glue/tests/fuzz/run.py build/fuzz -max_total_time=600

benchmark: kernel
	.venv/bin/python benchmarks/run.py build/demo

benchmark-modules: tools
	@$(INSTALL) kernels
	.venv/bin/python benchmarks/modules.py

benchmark-distribution: tools
	.venv/bin/python benchmarks/distribution.py

benchmark-enforcement: enforcing
	@$(INSTALL) test cost
	status=0; for part in 'cost build/guest' 'exposure build/demo'; do \
		PYTHONPATH=benchmarks $(RUN) enforcement.$$part build/enforcing$(SUFFIX) || status=$$?; \
	done; exit $$status

benchmark-returns: kernel
	@$(INSTALL) test cost
	PYTHONPATH=tests $(RUN) drivers $(LINUX) build/sample
	PYTHONPATH=benchmarks $(RUN) enforcement.returns $(LINUX) '$(CASES)'

benchmark-programs: test-tools
	@$(INSTALL) programs
	PYTHONPATH=benchmarks $(RUN) enforcement.groups '$(CASES)'

benchmark-signing: test-tools
	@$(INSTALL) programs
	PYTHONPATH=benchmarks $(RUN) enforcement.signing

benchmark-debian: test-tools
	@$(INSTALL) demo debian cost
	$(PYTEST) -m debian -k test_no_option_is_turned_off
	PYTHONPATH=benchmarks $(RUN) enforcement.debian build/debian build/debian-enforcing

test-debian: test-tools
	@$(INSTALL) demo debian
	$(PYTEST) -m debian

test-tutorial: test-tools
	@$(INSTALL) demo
	$(PYTEST) -m tutorial

test-drivers: test-tools
	@$(INSTALL) demo drivers
	$(PYTEST) -m drivers

test-faults: test-tools enforcing
	$(PYTEST) -rP -m faults

test-pku: test-tools
	@$(INSTALL) demo drivers
	$(MAKE) --no-print-directory enforcing BACKEND=pku
	BULKHEAD_TEST_BACKEND=pku $(PYTEST) $(PARALLEL) -m 'enforcing and not optional'
	BULKHEAD_TEST_BACKEND=pku $(PYTEST) -m drivers

test-programs: test-tools
	@$(INSTALL) programs cost
	$(PYTEST) -m programs

test-returns: test-tools
	@$(INSTALL) demo drivers
	BULKHEAD_TEST_BACKEND=$(BACKEND) BULKHEAD_TEST_RULES='$(RULES)' $(PYTEST) -m 'returns or drivers'

test-lockdep: test-tools
	@$(INSTALL) demo
	$(PYTEST) -m lockdep

test-kernels: test-tools
	@$(INSTALL) demo kernels
	$(PYTEST) -m 'optional and not (soak or drivers or debian or tutorial or lockdep or faults or returns or programs)' \
		--ignore $(RECOVERY_TESTS)

# angr demands an older z3 than the rewriter's tests run with, so it gets an environment of its own.
test-recovery: test-tools
	@$(INSTALL) recovery
	test -x build/recovery/bin/pip || $(PYTHON) -m venv build/recovery
	grep -v '^z3-solver' constraints.txt >build/recovery/constraints.txt
	build/recovery/bin/pip install --disable-pip-version-check -q -c build/recovery/constraints.txt \
		-e '.[binary]' hypothesis pytest
	build/recovery/bin/python -m pytest $(PYTEST_FLAGS) -m optional $(RECOVERY_TESTS)

soak: test-tools
	@$(INSTALL) demo
	$(PYTEST) -rP -m soak

notebooks: .venv/.installed
	$(RUN) pip install --disable-pip-version-check -q -c constraints.txt -e '.[notebooks]'
	$(RUN) jupyterlab notebooks

examples: kernel
	.venv/bin/python notebooks/examples/regenerate.py build/demo

tools: .venv/.installed
	@$(INSTALL) llvm analyze kernel vm
	@$(BULKHEAD) doctor --fix

test-tools: tools
	@$(INSTALL) test fuzz

# Bulkhead's cache knows when the kernel is up to date, so make does not have to.
kernel: tools
	@$(INSTALL) demo
	$(BUILD) -o build/demo

enforcing: kernel
	PYTHONPATH=tests $(RUN) drivers $(LINUX) build/sample
	$(BUILD) $(MODULES) -o build/guest
	$(BULKHEAD) analyze build/guest --backend $(BACKEND) -o build/guest$(SUFFIX).json >/dev/null
	$(BUILD) $(MODULES) --policy build/guest$(SUFFIX).json -o build/enforcing$(SUFFIX)

# The folder gets its name last, so that an interrupt leaves no script without its word lists.
$(CHECKPATCH):
	@$(INSTALL) lint demo
	rm -rf $(@D) && mkdir -p $(@D).tmp
	tar -xf $(LINUX) -C $(@D).tmp --strip-components=2 --occurrence \
		$(addprefix linux-source-6.12/scripts/,checkpatch.pl spelling.txt const_structs.checkpatch)
	mv $(@D).tmp $(@D)

.venv/.installed: pyproject.toml constraints.txt
	@$(INSTALL) python
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(RUN) pip install --disable-pip-version-check -q -c constraints.txt -e '.[dev]'
	@touch $@
