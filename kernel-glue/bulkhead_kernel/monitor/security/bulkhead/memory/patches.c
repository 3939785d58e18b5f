// SPDX-License-Identifier: GPL-2.0
/*
 * Linux patches its static keys, its static calls and the calls of its tracer, and plants probes. So
 * the core may read those few bytes, and have them changed. In generated code it may have any.
 */

#include <linux/jump_label.h>
#include <linux/memory.h>
#include <linux/static_call.h>
#include <asm/nops.h>
#include <asm/sections.h>
#include <asm/text-patching.h>

#include "memory/code.h"
#include "memory/patches.h"
#include "memory/patterns.h"
#include "state/keys.h"
#include "state/log.h"

/* A conditional jump to a static call's target. */
#define LONGEST_SITE	6
#define NO_SITE		"it is no static key or static call"

/* The symbol keeps the rewriter out. */
asm(".pushsection .text\n"
	".globl bulkhead_branch_stubs\n"
	".type bulkhead_branch_stubs, @object\n"
	"bulkhead_branch_stubs: .fill " __stringify(BULKHEAD_BRANCH_STUBS * BULKHEAD_STUB_SIZE)
	", 1, 0xcc\n"
	".size bulkhead_branch_stubs, . - bulkhead_branch_stubs\n"
	".popsection");

struct site {
	struct bulkhead_span span;
	/* NULL for a static call. */
	const struct jump_entry *label;
};

static struct bulkhead_patchable core_sites(void)
{
	return (struct bulkhead_patchable){
#ifdef CONFIG_JUMP_LABEL
		.labels = __start___jump_table,
		.nr_labels = __stop___jump_table - __start___jump_table,
#endif
#ifdef CONFIG_HAVE_STATIC_CALL_INLINE
		.calls = __start_static_call_sites,
		.nr_calls = __stop_static_call_sites - __start_static_call_sites,
#endif
		.traced = bulkhead_root.traced,
		.nr_traced = bulkhead_root.nr_traced,
		.trampolines = { (unsigned long)__static_call_text_start,
				 __static_call_text_end - __static_call_text_start },
	};
}

/* Finds the last site that starts at or before an address, at most @reach bytes before. */
static bool find_site(unsigned long address, size_t reach, struct site *found)
{
	const struct bulkhead_module *module = bulkhead_module_at(address);
	const struct bulkhead_patchable sites = module ? module->patchable : core_sites();
	const struct bulkhead_span stubs = {
		(unsigned long)bulkhead_branch_stubs, sizeof(bulkhead_branch_stubs)
	};
	unsigned long start;
	size_t i;

	*found = (struct site){ bulkhead_spans(stubs, address) ? stubs : sites.trampolines };
	if (bulkhead_spans(found->span, address))
		return true;
	/* These come by the ten thousand, and no other site lies within one. */
	start = address + 1;
	i = bulkhead_bisect(&start, sites.traced, sites.nr_traced, sizeof(start),
			    bulkhead_compare_addresses);
	found->span = (struct bulkhead_span){ i ? sites.traced[i - 1] : 0, CALL_INSN_SIZE };
	if (i && bulkhead_spans(found->span, address))
		return true;
	found->span.size = 0;
#ifdef CONFIG_JUMP_LABEL
	for (i = 0; i < sites.nr_labels; i++) {
		start = jump_entry_code(&sites.labels[i]);
		if (address - start < reach) {
			*found = (struct site){ { start, JMP32_INSN_SIZE }, &sites.labels[i] };
			reach = address - start;
		}
	}
#endif
	for (i = 0; i < sites.nr_calls; i++) {
		start = (unsigned long)&sites.calls[i].addr + sites.calls[i].addr;
		if (address - start < reach) {
			*found = (struct site){ { start, LONGEST_SITE } };
			reach = address - start;
		}
	}
	return found->span.size;
}

/* ftrace and kprobes decode whole functions, under the lock that they patch them with. */
static bool is_instrumenting(void)
{
	return (IS_ENABLED(CONFIG_FUNCTION_TRACER) || IS_ENABLED(CONFIG_KPROBES)) &&
	       (atomic_long_read(&text_mutex.owner) & -L1_CACHE_BYTES) == (long)current;
}

/* Whoever chooses a displacement also has to see the bytes behind it. */
bool bulkhead_core_may_read(unsigned long address)
{
	struct site site;

	return is_instrumenting() || find_site(address, LONGEST_SITE, &site) ||
	       find_site(address - LONGEST_PATTERN, LONGEST_SITE, &site);
}

static bool is_form(const u8 *result, const u8 *form, size_t size, size_t written)
{
	return written <= size && (result[0] == form[0] || result[0] == INT3_INSN_OPCODE) &&
	       !memcmp(result + 1, form + 1, size - 1);
}

/* A static key is a NOP or a jump to its own target, with a breakpoint first while it changes. */
static bool fits_label(const struct site *site, const u8 *result, size_t written)
{
	u8 near[JMP32_INSN_SIZE] = { JMP32_INSN_OPCODE }, short_[JMP8_INSN_SIZE] = { JMP8_INSN_OPCODE };
	long distance = 0;

#ifdef CONFIG_JUMP_LABEL
	distance = jump_entry_target(site->label) - site->span.start;
#endif
	put_unaligned_le32(distance - sizeof(near), near + 1);
	short_[1] = distance - sizeof(short_);
	return is_form(result, near, sizeof(near), written) ||
	       is_form(result, short_, sizeof(short_), written) ||
	       is_form(result, x86_nops[sizeof(near)], sizeof(near), written) ||
	       is_form(result, x86_nops[sizeof(short_)], sizeof(short_), written);
}

static struct bulkhead_probe *find_probe(unsigned long address)
{
	struct bulkhead_probe *probe;

	for (probe = bulkhead_root.probes; probe < bulkhead_root.probes + BULKHEAD_PROBES; probe++)
		if (probe->address == address)
			return probe;
	return NULL;
}

void bulkhead_forget_probes(const struct bulkhead_module *module)
{
	struct bulkhead_probe *probe;

	for (probe = bulkhead_root.probes; probe < bulkhead_root.probes + BULKHEAD_PROBES; probe++)
		if (bulkhead_stays_in(module, probe->address) ||
		    bulkhead_parts_span(module->init, probe->address))
			probe->address = 0;
}

/* A probe is a breakpoint, and can become only the byte that it has replaced. */
static bool change_probe(unsigned long address, u8 old, u8 new)
{
	struct bulkhead_probe *probe = find_probe(new == INT3_INSN_OPCODE ? 0 : address);

	if (!probe || old == new || bulkhead_is_gate(address) ||
	    ((char *)address >= __entry_text_start && (char *)address < __entry_text_end) ||
	    (new != INT3_INSN_OPCODE && new != probe->replaced))
		return false;
	*probe = (struct bulkhead_probe){ new == INT3_INSN_OPCODE ? address : 0, old };
	return true;
}

static const char *judge_patch(unsigned long address, const u8 *bytes, size_t size)
{
	u8 old[LONGEST_INSTRUCTION + BULKHEAD_LONGEST_PATCH + LONGEST_SITE], new[sizeof(old)];
	size_t i, length = LONGEST_INSTRUCTION + size + LONGEST_SITE;
	unsigned long first = address - LONGEST_INSTRUCTION, last = address + size - 1;
	bool is_code = false, is_site;
	struct site site;

	if (!bulkhead_is_executable(address) || !bulkhead_is_executable(last))
		return NO_SITE;
	for (i = 0; i < length; i++) {
		if (!i || PAGE_ALIGNED(first + i))
			is_code = bulkhead_is_executable(first + i);
		old[i] = is_code ? *(u8 *)(first + i) : INT3_INSN_OPCODE;
	}
	memcpy(new, old, length);
	memcpy(new + LONGEST_INSTRUCTION, bytes, size);
	for (i = 0; i < length; i++)
		if (is_privileged(new, new + i, new + length) &&
		    !is_privileged(old, old + i, old + length))
			return "it would make a privileged instruction";
	if (bulkhead_is_generated(address) && bulkhead_is_generated(last))
		return NULL;
	is_site = find_site(address, LONGEST_SITE, &site) && bulkhead_spans(site.span, last);
	if (is_site && (!site.label ||
			fits_label(&site, new + (site.span.start - first), last + 1 - site.span.start)))
		return NULL;
	/* A short static key leaves room for other instructions. */
	if (size == 1 && change_probe(address, old[LONGEST_INSTRUCTION], *bytes))
		return NULL;
	return is_site ? "a static key is a NOP or its own jump" : NO_SITE;
}

long bulkhead_serve_patch(const struct bulkhead_patch *patch)
{
	u8 bytes[BULKHEAD_LONGEST_PATCH];
	const char *rule;

	if (!patch->size || patch->size > sizeof(bytes) || bulkhead_frame_at(patch->address) < 0 ||
	    bulkhead_frame_at(patch->address + patch->size - 1) < 0)
		return -EINVAL;
	memcpy(bytes, patch->bytes, patch->size);
	rule = judge_patch(patch->address, bytes, patch->size);
	if (rule && bulkhead_refuse("write", "code", rule))
		return -EPERM;
	bulkhead_write_code(patch->address, bytes, patch->size);
	return 0;
}
