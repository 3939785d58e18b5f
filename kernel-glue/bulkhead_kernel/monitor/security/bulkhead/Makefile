# SPDX-License-Identifier: GPL-2.0

obj-y := access.o allocate.o arguments.o binary.o blob.o boot.o branches.o calls.o checks.o \
	 code.o control.o dispatch.o domains.o entries.o entry.o frames.o gates.o grants.o heap.o \
	 inspect.o interrupts.o keys.o labels.o ledger.o load.o locals.o log.o mediate.o module.o \
	 pages.o paging.o percpu.o placing.o pointers.o policy.o preempt_count.o privileged.o \
	 quick.o registry.o roots.o rows.o shadow.o shootdown.o signature.o spaces.o stacked.o \
	 stacks.o stats.o strays.o tables.o tags.o takeover.o traps.o unwind.o worker.o

# It changes stacks in ways that objtool cannot follow.
OBJECT_FILES_NON_STANDARD_entry.o := y
