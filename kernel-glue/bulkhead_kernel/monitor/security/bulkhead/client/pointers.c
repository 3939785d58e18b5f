// SPDX-License-Identifier: GPL-2.0
/* Checks a function pointer before it is called, with its caller's rights. */

#include "client/pointers.h"
#include "entry/pointers.h"
#include "entry/services.h"
#include "state/keys.h"
#include "state/modules.h"

static long refused(void)
{
	return -EPERM;
}
BULKHEAD_TWIN(refused, .is_open = true);

/* For a pointer that only the core should write. Its code stays, so it may remember that itself. */
static bool passes_as_cores(struct bulkhead_pointer_label *label, unsigned long target,
			    unsigned long source)
{
	u32 tag = bulkhead_tag_of(bulkhead_frame_of(source));
	unsigned int i;

	/* A lent function calls through its caller's gates. */
	if (this_cpu_read(bulkhead_running))
		return true;
	if (tag >= BULKHEAD_FIRST_KEY && !bulkhead_may_provide(label, tag, target))
		return false;
	for (i = 0; target < MODULES_VADDR && i < ARRAY_SIZE(label->known); i++)
		if (!READ_ONCE(label->known[i])) {
			WRITE_ONCE(label->known[i], target);
			break;
		}
	return true;
}

static noinline void *check_anew(struct bulkhead_pointer_label *label, unsigned long target,
				 unsigned long source, unsigned long ip)
{
	bool may_ask = !in_nmi() && !bulkhead_is_monitor(), has_row, allowed;
	unsigned long flags;

	/* A module that is being unloaded stays until a grace period has passed, and so does a policy. */
	raw_local_irq_save(flags);
	has_row = !label->is_cores;
	allowed = !label->rows.length || (has_row ? bulkhead_is_target(label, target) :
						    passes_as_cores(label, target, source));
	if (!allowed && may_ask)
		allowed = !bulkhead_service(BULKHEAD_REFUSE_POINTER,
					    &(struct bulkhead_refusal){ label->rows.first, target, ip });
	else if (has_row && may_ask && !label->known[ARRAY_SIZE(label->known) - 1] &&
		 bulkhead_is_lasting(target))
		bulkhead_ask(BULKHEAD_REMEMBER_POINTER, label, target);
	raw_local_irq_restore(flags);
	return allowed || !READ_ONCE(bulkhead_root.enforcing) ? (void *)target : (void *)refused;
}

/* Returns what the caller is to call. It has compared with the first known target itself. */
void *bulkhead_check_pointer(struct bulkhead_pointer_label *label, void *target, const void *source)
{
	unsigned int i;

	for (i = 1; i < ARRAY_SIZE(label->known); i++)
		if (READ_ONCE(label->known[i]) == (unsigned long)target)
			return target;
	return target ? check_anew(label, (unsigned long)target, (unsigned long)source, _RET_IP_) : NULL;
}
EXPORT_SYMBOL(bulkhead_check_pointer);

/* Turns on the core's checks, and a module's that have a row. Structs in several files may share a name. */
void bulkhead_guard_pointers(const struct bulkhead_labels *labels, u32 compartment)
{
	const struct bulkhead_pointer *row;
	size_t i;

	for (i = 0; i < labels->nr_pointers; i++) {
		struct bulkhead_pointer_label *label = &labels->pointers[i];
		struct bulkhead_slice run = bulkhead_find_pointers(label->object);
		u32 first = BULKHEAD_NONE, end = 0;
		bool is_cores = true;

		bulkhead_for_each(row, pointers, run)
			if (row->offset == label->offset &&
			    bulkhead_is_among(row->callers, compartment)) {
				end = row - bulkhead_root.policy.pointers + 1;
				first = min(first, end - 1);
				is_cores &= row->is_cores;
			}
		if (!end && compartment != BULKHEAD_CORE)
			continue;
		label->rows.first = first;
		label->is_cores = is_cores;
		/* The code that the compiler adds tests this. */
		smp_store_release(&label->rows.length, end ? end - first : 1);
	}
}

/* Until they are guarded again, by another policy. */
void bulkhead_unguard_pointers(const struct bulkhead_labels *labels)
{
	size_t i;

	for (i = 0; i < labels->nr_pointers; i++) {
		WRITE_ONCE(labels->pointers[i].rows.length, 0);
		memset(labels->pointers[i].known, 0, sizeof(labels->pointers->known));
	}
}

static void forget_in(const struct bulkhead_labels *labels, const struct bulkhead_module *gone)
{
	unsigned long *known;
	size_t i, n;

	for (i = 0; i < labels->nr_pointers; i++) {
		known = labels->pointers[i].known;
		for (n = 0; n < ARRAY_SIZE(labels->pointers->known); n++)
			if (bulkhead_stays_in(gone, known[n]))
				break;
		/* The monitor fills them in from the first on. */
		for (; n < ARRAY_SIZE(labels->pointers->known); n++)
			WRITE_ONCE(known[n], 0);
	}
}

/* For a module that has been unlinked. The caller holds bulkhead_mutex. */
void bulkhead_forget_pointers(const struct bulkhead_module *gone)
{
	struct bulkhead_labels core = bulkhead_core_labels();
	const struct bulkhead_module *module;

	forget_in(&core, gone);
	bulkhead_for_each_module(module)
		forget_in(&module->labels, gone);
}
