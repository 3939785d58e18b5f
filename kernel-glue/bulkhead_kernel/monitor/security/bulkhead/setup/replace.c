// SPDX-License-Identifier: GPL-2.0
/* Replaces the policy that is in force. The old one stays unless the new one has passed every check. */

#include <linux/slab.h>
#include <linux/stop_machine.h>
#include <linux/vmalloc.h>

#include "client/frames.h"
#include "client/locals.h"
#include "client/pointers.h"
#include "client/retag.h"
#include "entry/services.h"
#include "gates/counts.h"
#include "policy/layout.h"
#include "setup/edition.h"
#include "setup/journal.h"
#include "setup/replace.h"
#include "state/modules.h"

struct change {
	struct bulkhead_edition *new;
	/* The new policy's, and afterwards the old one's. */
	atomic64_t *counts;
};

static void bind(const struct bulkhead_labels *labels, u32 compartment)
{
	bulkhead_place_locals(labels, compartment);
	bulkhead_guard_pointers(labels, compartment);
}

/* An NMI on another CPU must not check a pointer against half of each policy. */
static int change_over(void *argument)
{
	struct bulkhead_labels core = bulkhead_core_labels();
	const struct bulkhead_module *module;
	struct change *change = argument;
	int error;

	bulkhead_unguard_pointers(&core);
	bulkhead_for_each_module(module)
		bulkhead_unguard_pointers(&module->labels);
	error = bulkhead_service(BULKHEAD_ADOPT_EDITION, change->new);
	if (!error)
		change->counts = bulkhead_swap_counts(change->counts);
	bind(&core, BULKHEAD_CORE);
	bulkhead_for_each_module(module)
		if (module->compartment != BULKHEAD_CORE)
			bind(&module->labels, module->compartment);
	return error;
}
BULKHEAD_CALLBACK(change_over);

static void end_old_rights(void)
{
	u32 i;

	/* A task that was preempted in a gate may still have an old route's number. */
	synchronize_rcu_tasks();
	bulkhead_keep_retired_counts();
	bulkhead_service(BULKHEAD_RECLAIM_ROUTES, NULL);
	for (i = 0; i < bulkhead_root.policy.nr_compartments; i++)
		if (i != BULKHEAD_CORE && bulkhead_root.domains[i].nr_modules)
			bulkhead_recall_pages(i);
}

static int check(const struct bulkhead_edition *new, char *message)
{
	const char *difference = bulkhead_compare_layouts(&bulkhead_root.policy, &new->policy);

	if (difference)
		return bulkhead_explain(message, -EBUSY,
					"%s differ from the loaded policy's; reboot with it, or derive it with `analyze --like`",
					difference);
	if (bulkhead_root.edition_number + 1 == BULKHEAD_EDITIONS)
		return bulkhead_explain(message, -EBUSY, "%lu policies have been loaded; reboot first",
					BULKHEAD_EDITIONS);
	return 0;
}

int bulkhead_replace(const void *blob, size_t size, char *message)
{
	struct change change = { bulkhead_make_edition(blob, size, message) };
	const struct bulkhead_edition *old = bulkhead_root.edition;
	int error;

	if (IS_ERR(change.new))
		return PTR_ERR(change.new);
	change.counts = kvcalloc(change.new->policy.nr_gates, sizeof(*change.counts), GFP_KERNEL);
	error = change.counts ? check(change.new, message) : -ENOMEM;
	error = error ?: bulkhead_retag(change.new, change.new->size, BULKHEAD_KEY_MONITOR) ?:
		stop_machine(change_over, &change, NULL);
	if (!error) {
		bulkhead_follow_log();
		end_old_rights();
	}
	kvfree(change.counts);
	/* Unmapping gives the pages back to the core. */
	vfree(error ? change.new : old);
	return error;
}
