# SPDX-License-Identifier: GPL-2.0

# Each folder uses only those before it. The build puts linux/, for this version, before them all.
obj-y += $(addprefix policy/,blob.o entries.o layout.o)
obj-y += $(addprefix state/,keys.o ledger.o log.o lookup.o places.o preempt_count.o root.o \
	stats.o)
obj-y += $(addprefix memory/,code.o domains.o patches.o registry.o roots.o shootdown.o spaces.o \
	stacks.o switches.o tables.o tags.o)
obj-y += $(addprefix objects/,access.o contents.o creds.o errands.o events.o files.o frames.o \
	grants.o heap.o labels.o pages.o pointees.o rows.o shadow.o shapes.o stacked.o written.o)
obj-y += $(addprefix entry/,dispatch.o editions.o emulate.o entry.o instructions.o interrupts.o \
	mediate.o pointers.o privileged.o routes.o stores.o)
obj-y += $(addprefix gates/,arena.o arguments.o checks.o counts.o cross.o fence.o gate.o \
	interrupt.o recover.o relay.o supply.o thunks.o worker.o)
obj-y += $(addprefix client/,allocate.o bounds.o copy.o cpus.o following.o frames.o heap.o \
	held.o locals.o mounts.o paging.o patching.o percpu.o pointers.o retag.o returns.o \
	shadow.o shelves.o tasks.o tracing.o traps.o twins.o unwind.o)
obj-y += $(addprefix setup/,binary.o boot.o branches.o control.o edition.o inspect.o journal.o \
	load.o machine.o module.o placing.o replace.o report.o signature.o strays.o stubs.o \
	takeover.o)

ccflags-y := -I$(srctree)/security/bulkhead
asflags-y := $(ccflags-y)
# No tracer runs with the monitor's rights, or within a gate.
ccflags-remove-y := $(CC_FLAGS_FTRACE)

# These change stacks in ways that objtool cannot follow. Linux 6.1 leaves the folder out.
unfollowed := entry/entry.o entry/instructions.o gates/gate.o gates/interrupt.o
# The build also puts keys/ here, for the policy's back end. Any folder may use its two headers.
include $(srctree)/security/bulkhead/keys/Makefile
$(foreach name,$(unfollowed) $(notdir $(unfollowed)),$(eval OBJECT_FILES_NON_STANDARD_$(name) := y))
