// SPDX-License-Identifier: GPL-2.0
/*
 * Decides how one compartment's calls of one address go. That is done at the first call, so the
 * switchboard holds only what is in use, and a later policy needs no new code.
 */

#include <linux/bsearch.h>
#include <linux/kallsyms.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/static_call.h>
#include <asm/text-patching.h>

#include "entry/routes.h"
#include "entry/services.h"
#include "linux/port.h"
#include "memory/code.h"
#include "memory/patches.h"
#include "memory/spaces.h"
#include "objects/creds.h"
#include "objects/labels.h"
#include "objects/pointees.h"
#include "state/keys.h"
#include "state/log.h"

#define REGISTERS		6
#define TRAMPOLINE_ALIGN	4

#define for_each_route(route) \
	for (route = bulkhead_switchboard.routes; route < bulkhead_switchboard.routes + ROUTES; route++)

struct destination {
	u32 compartment;
	unsigned long body;
	/* NULL if the source has none. */
	const struct bulkhead_gate *gate;
	/* NULL unless the policy names the function. */
	const struct bulkhead_entry *entry;
};

/* A static call's trampoline is a jump, and then three bytes that mark it. */
static unsigned long follow_static_call(unsigned long address)
{
	static const u8 mark[] = { 0x0f, 0xb9, 0xcc };
	const u8 *code = (const u8 *)address;

	if (address < __START_KERNEL_map || !IS_ALIGNED(address, TRAMPOLINE_ALIGN) ||
	    bulkhead_key_at(address) < 0 ||
	    bulkhead_key_at(address + JMP32_INSN_SIZE + sizeof(mark) - 1) < 0 ||
	    memcmp(code + JMP32_INSN_SIZE, mark, sizeof(mark)))
		return address;
	/* It returns at once, or is being changed. */
	if (code[0] != JMP32_INSN_OPCODE)
		return (unsigned long)bulkhead_do_nothing;
	code += JMP32_INSN_SIZE + (s32)get_unaligned_le32(code + 1);
	if ((size_t)(code - *bulkhead_branch_stubs) <= sizeof(bulkhead_branch_stubs) - JMP32_INSN_SIZE)
		code += JMP32_INSN_SIZE + (s32)get_unaligned_le32(code + 1);
	return (unsigned long)code;
}

static struct destination find_entry(u32 source, unsigned long address)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);
	struct destination to = { module ? module->compartment : BULKHEAD_CORE, address };
	const struct bulkhead_entries *entries = bulkhead_entries_of(module);
	const struct bulkhead_entry *entry;
	unsigned long known = bulkhead_known_as(module, address);
	u32 probes = 0;

	while ((entry = bulkhead_next_entry(entries, known, &probes))) {
		to.entry = entry;
		to.body = known == address ? entry->body : address;
		if (to.compartment != source)
			to.gate = bulkhead_find_gate(source, entry->function);
		if (to.gate || (to.compartment == source && entry->is_ruled))
			break;
	}
	return to;
}

/* What a static call holds while it is turned off. */
static bool does_nothing(unsigned long address)
{
#if BULKHEAD_RETHUNK
	if (address == (unsigned long)x86_return_thunk)
		return true;
#endif
	return address == (unsigned long)bulkhead_do_nothing ||
	       address == (unsigned long)__static_call_return0;
}

static bool keeps_rights(const struct bulkhead_gate *gate)
{
	return gate && gate->id == BULKHEAD_NONE;
}

/* Says whether a compartment may branch straight to an address of the core's. */
bool bulkhead_needs_no_gate(u32 source, unsigned long address)
{
	struct destination to = find_entry(source, address);

	return does_nothing(address) ||
	       (to.compartment == BULKHEAD_CORE && keeps_rights(to.gate) && !to.entry->is_ruled);
}

enum scrutiny {
	/* The gate passes it on as it is. */
	UNCHECKED,
	/* Only arguments in registers are looked at. */
	CHECKED,
	/* It needs all that bulkhead_cross() does. */
	WHOLE,
};

static enum scrutiny scrutiny_of(u32 source, struct bulkhead_errand *errand)
{
	u32 function = errand->function;
	const struct bulkhead_function *callee = &bulkhead_root.policy.functions[function];
	const struct bulkhead_check *check;
	enum scrutiny most;

	if (function == BULKHEAD_NO_FUNCTION)
		return bulkhead_is_about_creds(errand->body) ? WHOLE : UNCHECKED;
	most = source != BULKHEAD_CORE && callee->uses ? CHECKED : UNCHECKED;
	/* A pointer or its length is on the stack. */
	if (most && callee->uses >= BULKHEAD_USE_COUNTED << (REGISTERS - 1) * BULKHEAD_USE_BITS)
		most = WHOLE;
	bulkhead_for_each(check, checks, callee->checks)
		if (bulkhead_check_applies(check, callee, source) && !errand->allocates) {
			errand->has_checks = true;
			most = max(most, check->argument < REGISTERS ? CHECKED : WHOLE);
		}
	return bulkhead_is_about_creds(errand->body) ? WHOLE : most;
}

static const struct bulkhead_twin_label *twin_of(unsigned long function)
{
	static const struct bulkhead_twin_label none;

	return __inline_bsearch(&function, __start_bulkhead_twins,
				__stop_bulkhead_twins - __start_bulkhead_twins, sizeof(none),
				bulkhead_compare_addresses) ?: &none;
}

/* The table is not read-only yet. */
static int __init sort_twins(void)
{
	sort((void *)__start_bulkhead_twins, __stop_bulkhead_twins - __start_bulkhead_twins,
	     sizeof(*__start_bulkhead_twins), bulkhead_compare_addresses, NULL);
	return 0;
}
core_initcall(sort_twins);

static unsigned long quick_twin(const void *function)
{
	if (function == kfree || function == kvfree || function == kfree_sensitive ||
	    function == kmem_cache_free)
		return bulkhead_root.free_quickly;
	return twin_of((unsigned long)function)->quick;
}

/* A static call that has a gate of its own still goes by its target's twin, if the source may. */
static bool leads_to_twin(u32 source, const struct destination *to, unsigned long followed)
{
	return to->gate && !to->entry->is_ruled && quick_twin((void *)followed) &&
	       find_entry(source, followed).gate;
}

/* Any module may give up the CPU, and run what is due. */
static bool is_open(unsigned long function)
{
	return function == bulkhead_root.reschedule || twin_of(function)->is_open;
}

/* Whether a gate can take a call from the core into a module by itself. */
static bool is_direct_entry(const struct bulkhead_route *route)
{
	const struct bulkhead_module *module = bulkhead_module_at(route->errand.body);

	return !route->source && bulkhead_is_near(bulkhead_from_party(route->target)) &&
	       !route->errand.has_checks && !(module && module->fence);
}

/* Returns what the core calls for a module, in gates/thunks.S unless nothing is checked. */
static unsigned long callee_for(struct bulkhead_errand errand, enum scrutiny scrutiny)
{
	u32 uses, n, registers = 0;

	if (errand.allocates || errand.has_checks || (scrutiny && bulkhead_is_unbounded(errand.body)))
		return bulkhead_root.checked;
	if (!scrutiny)
		return errand.body;
	uses = bulkhead_root.policy.functions[errand.function].uses;
	for (n = 0; uses; n++, uses >>= BULKHEAD_USE_BITS) {
		if (BULKHEAD_NEEDS_MORE(uses))
			return bulkhead_root.checked;
		registers |= !!(uses % BIT(BULKHEAD_USE_BITS)) << n;
	}
	return bulkhead_root.screened[registers];
}

static void choose_way(struct bulkhead_route *route, u32 source, const struct destination *to)
{
	bool is_ruled = to->entry && to->entry->is_ruled && source != BULKHEAD_CORE;
	/* A quick twin calls an open function too, with values that the module's code never passes. */
	enum scrutiny scrutiny = is_open(to->body) && !is_ruled ? UNCHECKED :
								  scrutiny_of(source, &route->errand);
	u32 target = keeps_rights(to->gate) ? source : to->compartment;

	if (target == source && !is_ruled) {
		route->way = WAY_JUMP;
		return;
	}
	route->way = WAY_CROSS;
	route->target = bulkhead_party_of(target);
	if (is_direct_entry(route))
		route->way = WAY_ENTER;
	if (target != BULKHEAD_CORE)
		return;
	if (bulkhead_is_near(source) && scrutiny != WHOLE) {
		route->way = route->source;
		route->caller = route->source;
		route->callee = callee_for(route->errand, scrutiny);
	}
	route->quick = is_ruled ? 0 : quick_twin((void *)to->body);
	if (route->quick)
		route->way = WAY_QUICK;
}

enum verdict {
	/* The route holds for every such call. */
	LASTING,
	/* It holds for this one. */
	PASSING,
	/* It holds only in `audit`. */
	NO_GATE,
};

static enum verdict plan(struct bulkhead_route *route, u32 source, unsigned long address)
{
	unsigned long followed = follow_static_call(address);
	struct destination to = find_entry(source, address);
	struct bulkhead_instance made;
	bool allocates = source != BULKHEAD_CORE && bulkhead_describe_site((void *)address, &made);
	bool is_known = true;

	/* It stands for a call of the site's allocator, and needs that gate. */
	if (allocates) {
		to = find_entry(source, (unsigned long)made.site->allocator);
		to = (struct destination){
			BULKHEAD_CORE, address, made.owner == source ? to.gate : NULL, to.entry
		};
	} else if (does_nothing(followed)) {
		/* The return thunk has no ENDBR. */
		to = (struct destination){ source, (unsigned long)bulkhead_do_nothing };
		if (followed == (unsigned long)__static_call_return0)
			to.body = followed;
	} else if ((!to.gate && !is_open(address)) || leads_to_twin(source, &to, followed)) {
		to = find_entry(source, followed);
		is_known = to.entry;
	}
	*route = (struct bulkhead_route){
		.address = address,
		.source = bulkhead_party_of(source),
		.errand = { to.body, to.entry ? to.entry->function : BULKHEAD_NONE,
			    bulkhead_root.edition_number, allocates },
		.caller = NOBODY,
		.target = NOBODY,
		.gate = to.gate ? to.gate - bulkhead_root.policy.gates : BULKHEAD_NONE,
	};
	choose_way(route, source, &to);
	/* Nor has a trampoline. Its routes are retired when it is patched. */
	if (to.body == address)
		route->errand.body = followed;
	if (route->callee == (long)address)
		route->callee = followed;
	if (!to.gate && to.compartment != source && !is_open(address))
		return NO_GATE;
	return is_known && bulkhead_is_lasting(address) && bulkhead_is_lasting(followed) ? LASTING : PASSING;
}

/* With no room, each such call asks again. */
static void remember(const struct bulkhead_route *new)
{
	struct bulkhead_route *route;
	u32 probe;

	if (bulkhead_find_route(new->source, new->address))
		return;
	for (probe = 0; probe < 1 << ROUTE_PROBE_BITS; probe++) {
		route = bulkhead_probe(new->source, new->address, probe);
		if (route->source != NOBODY || route == bulkhead_switchboard.routes)
			continue;
		route->address = new->address;
		route->errand = new->errand;
		route->callee = new->callee;
		route->quick = new->quick;
		route->gate = new->gate;
		/* A gate believes the rest once it has read one of those that follow. */
		smp_wmb();
		WRITE_ONCE(route->target, new->target);
		WRITE_ONCE(route->caller, new->caller);
		WRITE_ONCE(route->way, new->way);
		/* Pairs with the load in bulkhead_find_route(). */
		smp_store_release(&route->source, new->source);
		return;
	}
}

/* Returns where a call goes on with its caller's rights, or 0 if it has to cross. */
unsigned long bulkhead_find_way(u32 source, unsigned long address, unsigned long ip)
{
	const struct bulkhead_module *caller = bulkhead_module_at(ip);
	struct bulkhead_route route;
	enum verdict verdict;

	if (address < __START_KERNEL_map)
		return 0;
	verdict = plan(&route, source, address);
	if (verdict == LASTING) {
		/* Its module may have gone meanwhile. */
		arch_spin_lock(&bulkhead_root.lock);
		verdict = plan(&route, source, address);
		if (verdict == LASTING)
			remember(&route);
		arch_spin_unlock(&bulkhead_root.lock);
	}
	/* A function that was lent its caller's rights calls only others of its kind. */
	if (verdict == NO_GATE && source != BULKHEAD_CORE && !route.errand.allocates && caller &&
	    caller->compartment != source && bulkhead_module_at(address))
		return route.errand.body;
	return route.way == WAY_JUMP ? route.errand.body : 0;
}

static bool refuse_call(const struct bulkhead_attempt *attempt, bool is_final)
{
	const struct bulkhead_module *module = bulkhead_module_at(attempt->address);
	unsigned long address = attempt->address;
	struct bulkhead_instance made;
	char name[KSYM_SYMBOL_LEN];
	struct bulkhead_event event = {
		.kind = "call",
		.compartment = attempt->source,
		.ip = attempt->ip,
		.object = name,
		.rule = "there is no gate",
		.is_final = is_final,
	};

	if (bulkhead_describe_site((void *)address, &made)) {
		address = (unsigned long)made.site->allocator;
		module = NULL;
	}
	event.owner = bulkhead_compartment_name(module ? module->compartment : BULKHEAD_CORE);
	event.party = module ? bulkhead_party_of(module->compartment) : 0;
	bulkhead_name_function(name, address);
	return bulkhead_deny(&event);
}

/* Puts the route of one call into the CPU's own place. Returns 0, or the caller's error. */
long bulkhead_admit_call(struct bulkhead_cpu *cpu, const struct bulkhead_attempt *asked)
{
	struct bulkhead_attempt attempt = *asked;
	struct bulkhead_route route;
	bool is_code;

	barrier_data(&attempt);
	if (attempt.source >= bulkhead_root.policy.nr_compartments)
		return -EINVAL;
	is_code = attempt.address >= __START_KERNEL_map;
	if ((!is_code || plan(&route, attempt.source, attempt.address) == NO_GATE) &&
	    refuse_call(&attempt, !is_code))
		return -EPERM;
	cpu->route = route;
	return 0;
}

/* Puts a route to where a failed call's locks are released into the CPU's own place. */
void bulkhead_admit_release(struct bulkhead_cpu *cpu, u32 compartment)
{
	cpu->route = (struct bulkhead_route){
		.errand = { bulkhead_root.release, BULKHEAD_NO_FUNCTION, bulkhead_root.edition_number },
		.way = WAY_CROSS,
		.caller = NOBODY,
		.target = bulkhead_party_of(compartment),
		.gate = BULKHEAD_NONE,
	};
}

/* Returns whether that is news. Only bulkhead_cross() looks at a fence, so all calls go there. */
bool bulkhead_set_fence(u32 compartment, enum bulkhead_fence fence)
{
	struct bulkhead_module *module;
	struct bulkhead_route *route;
	bool is_news = false;

	arch_spin_lock(&bulkhead_root.lock);
	bulkhead_for_each_module(module)
		if (module->compartment == compartment && module->fence != fence &&
		    module->fence != BULKHEAD_BURIED) {
			WRITE_ONCE(module->has_failed, true);
			WRITE_ONCE(module->fence, fence);
			is_news = true;
		}
	if (is_news)
		for_each_route(route)
			if (!route->source && route->target == bulkhead_party_of(compartment))
				WRITE_ONCE(route->way, is_direct_entry(route) ? WAY_ENTER : WAY_CROSS);
	arch_spin_unlock(&bulkhead_root.lock);
	return is_news;
}

/* A gate may have read it and not yet used it, so it is not used again before a grace period. */
static void retire(struct bulkhead_route *route)
{
	WRITE_ONCE(route->source, RETIRED);
	WRITE_ONCE(route->address, -1);
	WRITE_ONCE(route->way, NOBODY);
	WRITE_ONCE(route->caller, NOBODY);
	WRITE_ONCE(route->target, NOBODY);
}

void bulkhead_retire_routes(const struct bulkhead_module *module)
{
	u32 party = bulkhead_root.domains[module->compartment].nr_modules ?
			    NOBODY : bulkhead_party_of(module->compartment) ?: NOBODY;
	struct bulkhead_route *route;
	unsigned int cpu;

	for_each_route(route)
		if (route->source < RETIRED &&
		    (route->source == party || bulkhead_stays_in(module, route->address) ||
		     bulkhead_stays_in(module, route->errand.body)))
			retire(route);
	for_each_possible_cpu(cpu) {
		route = &bulkhead_cpu(cpu)->route;
		if (bulkhead_stays_in(module, route->errand.body) ||
		    bulkhead_parts_span(module->init, route->errand.body))
			WRITE_ONCE(route->target, NOBODY);
	}
}

/* For a policy that has been replaced. Their gates were that one's. */
void bulkhead_retire_all_routes(void)
{
	struct bulkhead_route *route;
	unsigned int cpu;

	for_each_route(route) {
		if (route->source != NOBODY)
			retire(route);
		route->gate = BULKHEAD_NONE;
	}
	for_each_possible_cpu(cpu)
		bulkhead_cpu(cpu)->route.target = NOBODY;
}

/* The code at an address has been patched. It may be a trampoline's first byte, or its second. */
void bulkhead_retire_static_call(unsigned long address)
{
	struct bulkhead_route *route;

	address = round_down(address, TRAMPOLINE_ALIGN);
	if (follow_static_call(address) == address)
		return;
	arch_spin_lock(&bulkhead_root.lock);
	for_each_route(route)
		if (route->source < RETIRED && route->address == (long)address)
			retire(route);
	arch_spin_unlock(&bulkhead_root.lock);
}

void bulkhead_reclaim_routes(void)
{
	struct bulkhead_route *route;

	for_each_route(route)
		if (route->source == RETIRED)
			WRITE_ONCE(route->source, NOBODY);
}
