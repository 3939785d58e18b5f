# SPDX-License-Identifier: GPL-2.0

# Each folder uses only those before it.
obj-y += $(addprefix policy/,blob.o entries.o)
obj-y += $(addprefix state/,keys.o ledger.o log.o lookup.o places.o preempt_count.o root.o \
	stats.o)
obj-y += $(addprefix memory/,code.o domains.o registry.o roots.o shootdown.o spaces.o \
	stacks.o switches.o tables.o tags.o)
obj-y += $(addprefix objects/,access.o frames.o grants.o heap.o labels.o pages.o \
	protection.o rows.o shadow.o stacked.o)
obj-y += $(addprefix entry/,dispatch.o entry.o instructions.o interrupts.o mediate.o \
	pointers.o privileged.o routes.o stores.o)
obj-y += $(addprefix gates/,arena.o arguments.o checks.o counts.o cross.o gate.o interrupt.o \
	relay.o supply.o thunks.o worker.o)
obj-y += $(addprefix client/,allocate.o copy.o frames.o heap.o locals.o paging.o patching.o \
	percpu.o pointers.o retag.o shadow.o shelves.o tasks.o traps.o twins.o unwind.o)
obj-y += $(addprefix setup/,binary.o boot.o branches.o control.o inspect.o load.o module.o \
	placing.o report.o signature.o strays.o stubs.o takeover.o)

ccflags-y := -I$(srctree)/$(src)
asflags-y := $(ccflags-y)

# These change stacks in ways that objtool cannot follow.
OBJECT_FILES_NON_STANDARD_entry.o := y
OBJECT_FILES_NON_STANDARD_gate.o := y
OBJECT_FILES_NON_STANDARD_instructions.o := y
OBJECT_FILES_NON_STANDARD_interrupt.o := y
