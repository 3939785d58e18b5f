# SPDX-License-Identifier: GPL-2.0

obj-y := access.o allocate.o arguments.o binary.o blob.o branches.o calls.o checks.o \
	 control.o dispatch.o domains.o entries.o entry.o frames.o gates.o grants.o heap.o \
	 interrupts.o keys.o labels.o load.o locals.o log.o mediate.o module.o pages.o percpu.o \
	 pointers.o policy.o preempt_count.o quick.o rows.o shadow.o shootdown.o stacks.o stats.o \
	 unwind.o

# It changes stacks in ways that objtool cannot follow.
OBJECT_FILES_NON_STANDARD_entry.o := y
