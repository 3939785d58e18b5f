# SPDX-License-Identifier: GPL-2.0

obj-y := access.o blob.o calls.o checks.o control.o dispatch.o entry.o gates.o heap.o interrupts.o \
	 keys.o labels.o load.o log.o mediate.o module.o policy.o shadow.o stacks.o unwind.o

# It changes stacks in ways that objtool cannot follow.
OBJECT_FILES_NON_STANDARD_entry.o := y
