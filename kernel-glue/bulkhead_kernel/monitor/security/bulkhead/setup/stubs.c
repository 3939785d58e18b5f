// SPDX-License-Identifier: GPL-2.0
/*
 * The compiler sees one file, and so sends a call into another file of the module to that function's
 * stub. Such a call changes no rights, so it is pointed at the body while the module loads.
 */

#include <linux/module.h>
#include <asm/text-patching.h>

#include "linux/port.h"
#include "setup/stubs.h"

static bool is_ruled(u32 compartment, const char *name)
{
	const struct bulkhead_policy *policy = &bulkhead_root.policy;
	struct bulkhead_slice run = bulkhead_find_functions(policy, compartment, name);

	while (run.length && !bulkhead_is_ruled(policy, run.first + run.length - 1))
		run.length--;
	return run.length;
}

/* A function has a record for each of its names. Returns 0 if a rule checks its values. */
static unsigned long body_behind(const struct bulkhead_tables *tables, u32 compartment,
				 unsigned long stub)
{
	const struct bulkhead_entry_record *record = tables->entries;
	unsigned long body = 0;

	for (; record < tables->entries + tables->nr_entries; record++) {
		if (record->stub != stub)
			continue;
		if (is_ruled(compartment, record->name))
			return 0;
		body = record->body;
	}
	return body;
}

void bulkhead_skip_own_stubs(const struct bulkhead_image *image,
			     const struct bulkhead_tables *tables, u32 compartment)
{
	const Elf64_Shdr *list, *code;
	const Elf64_Rela *relocation;
	unsigned long next, target;

	bulkhead_for_each_section(list, image) {
		if (list->sh_type != SHT_RELA || list->sh_info >= image->header->e_shnum)
			continue;
		code = &image->sections[list->sh_info];
		if (!(code->sh_flags & SHF_ALLOC) || !(code->sh_flags & SHF_EXECINSTR))
			continue;
		for (relocation = (void *)list->sh_addr; (void *)relocation < (void *)list->sh_addr + list->sh_size;
		     relocation++) {
			u8 *place = (u8 *)code->sh_addr + relocation->r_offset;

			if (ELF64_R_TYPE(relocation->r_info) != R_X86_64_PLT32 ||
			    !relocation->r_offset || place[-1] != CALL_INSN_OPCODE)
				continue;
			cond_resched();
			next = (unsigned long)place + sizeof(s32);
			target = next + (s32)get_unaligned_le32(place);
			target = within_module(target, image->module) ?
					 body_behind(tables, compartment, target) : 0;
			if (target)
				put_unaligned_le32(target - next, place);
		}
	}
}
