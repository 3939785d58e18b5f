// SPDX-License-Identifier: GPL-2.0
/*
 * Code has a key that only the monitor may read or write with. Linux still patches its static keys
 * and static calls, so the core may read those few bytes, and have them changed.
 */

#include <linux/jump_label.h>
#include <linux/static_call.h>
#include <asm/nops.h>
#include <asm/sections.h>
#include <asm/text-patching.h>
#include <asm/unaligned.h>

#include "memory/code.h"
#include "memory/patterns.h"
#include "memory/shootdown.h"
#include "memory/tags.h"
#include "state/keys.h"
#include "state/log.h"
#include "state/modules.h"

/* A conditional jump to a static call's target. */
#define LONGEST_SITE	6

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

static bool is_executable(unsigned long address)
{
	unsigned int level;
	u64 entry = *bulkhead_walk(bulkhead_master(), address, &level);

	return (entry & (_PAGE_PRESENT | _PAGE_NX)) == _PAGE_PRESENT;
}

/* The range has just been given the monitor's key. */
long bulkhead_admit_code(unsigned long start, size_t size)
{
	const struct bulkhead_tagging tagging = { start, size, BULKHEAD_KEY_CODE, true };
	const u8 *at, *end = (u8 *)start + PAGE_ALIGN(size);

	/* Bytes on both sides of the border could make an instruction. */
	if (start < MODULES_VADDR || !bulkhead_has_tag(start, size, BULKHEAD_KEY_MONITOR) ||
	    is_executable(start - 1) || is_executable((unsigned long)end))
		return -EINVAL;
	for (at = (u8 *)start; at < end; at++)
		if (is_privileged((u8 *)start, at, end) &&
		    bulkhead_refuse("instruction", "new code", "it holds a privileged instruction"))
			return -ENOEXEC;
	if (bulkhead_tag_range(&tagging))
		return -EINVAL;
	bulkhead_shoot_down(0, 0);
	return 0;
}

/* The direct map's entry is writable meanwhile, but keeps its key. */
void bulkhead_write_code(unsigned long address, const u8 *bytes, size_t size)
{
	unsigned int level;
	size_t part;
	u64 *entry;
	u8 *alias;

	for (; size; address += part, bytes += part, size -= part) {
		part = min(size, PAGE_SIZE - offset_in_page(address));
		alias = pfn_to_kaddr(bulkhead_frame_at(address)) + offset_in_page(address);
		entry = bulkhead_walk(bulkhead_master(), (unsigned long)alias, &level);
		set_bit(_PAGE_BIT_RW, (unsigned long *)entry);
		asm volatile("invlpg (%0)" : : "r" (alias) : "memory");
		memcpy(alias, bytes, part);
		barrier();
		clear_bit(_PAGE_BIT_RW, (unsigned long *)entry);
		asm volatile("invlpg (%0)" : : "r" (alias) : "memory");
	}
}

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

/* Whoever chooses a displacement also has to see the bytes behind it. */
bool bulkhead_is_patch_site(unsigned long address)
{
	struct site site;

	return find_site(address, LONGEST_SITE, &site) ||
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

static const char *judge_patch(unsigned long address, const u8 *bytes, size_t size)
{
	u8 old[LONGEST_INSTRUCTION + LONGEST_SITE + LONGEST_PATTERN], new[sizeof(old)];
	unsigned long first = address - LONGEST_INSTRUCTION;
	struct site site;
	size_t i;

	if (!is_executable(address) || !is_executable(address + size - 1) ||
	    !find_site(address, LONGEST_SITE, &site) || !bulkhead_spans(site.span, address + size - 1))
		return "it is no static key or static call";
	for (i = 0; i < sizeof(old); i++)
		old[i] = is_executable(first + i) ? *(u8 *)(first + i) : INT3_INSN_OPCODE;
	memcpy(new, old, sizeof(new));
	memcpy(new + LONGEST_INSTRUCTION, bytes, size);
	if (site.label &&
	    !fits_label(&site, new + (site.span.start - first), address + size - site.span.start))
		return "a static key is a NOP or its own jump";
	for (i = 0; i < sizeof(new); i++)
		if (is_privileged(new, new + i, new + sizeof(new)) &&
		    !is_privileged(old, old + i, old + sizeof(old)))
			return "it would make a privileged instruction";
	return NULL;
}

long bulkhead_serve_patch(const struct bulkhead_patch *asked)
{
	struct bulkhead_patch patch = *asked;
	u8 bytes[LONGEST_SITE];
	const char *rule;

	barrier_data(&patch);
	if (!patch.size || patch.size > sizeof(bytes) || bulkhead_frame_at(patch.address) < 0 ||
	    bulkhead_frame_at(patch.address + patch.size - 1) < 0)
		return -EINVAL;
	memcpy(bytes, patch.bytes, patch.size);
	rule = judge_patch(patch.address, bytes, patch.size);
	if (rule && bulkhead_refuse("write", "code", rule))
		return -EPERM;
	bulkhead_write_code(patch.address, bytes, patch.size);
	return 0;
}
