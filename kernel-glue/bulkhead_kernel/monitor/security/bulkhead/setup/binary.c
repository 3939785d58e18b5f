// SPDX-License-Identifier: GPL-2.0
/*
 * Does for a relocated module what the compiler does for others. Each function gets a stub, and every
 * relocation that takes a function's address is pointed at that. Its symbols label its variables.
 * branches.c gates the calls that it makes.
 */

#include <linux/mm.h>
#include <linux/moduleloader.h>
#include <linux/set_memory.h>
#include <linux/vmalloc.h>
#include <asm/text-patching.h>

#include "gates/gates.h"
#include "linux/port.h"
#include "setup/binary.h"

static bool is_ordinary_data(const char *name)
{
	return !strcmp(name, ".data") || !strcmp(name, ".bss") ||
	       !strcmp(name, ".data..read_mostly") || !strcmp(name, ".data..cacheline_aligned");
}

/* Linux calls this before it lays a module out. A section can have a key only in whole pages. */
int module_frob_arch_sections(Elf_Ehdr *header, Elf_Shdr *sections, char *names, struct module *mod)
{
	u32 i, compartment = BULKHEAD_NONE;
	bool is_binary;

	mutex_lock(&bulkhead_mutex);
	if (bulkhead_root.active)
		compartment = bulkhead_compartment_of(mod->name);
	is_binary = compartment != BULKHEAD_NONE && bulkhead_root.policy.compartments[compartment].binary;
	mutex_unlock(&bulkhead_mutex);
	if (!is_binary)
		return 0;
	for (i = 1; i < header->e_shnum; i++)
		if (sections[i].sh_flags & SHF_WRITE && sections[i].sh_flags & SHF_ALLOC &&
		    strcmp(names + sections[i].sh_name, ".data..percpu"))
			sections[i].sh_addralign = PAGE_SIZE;
	return 0;
}

static bool is_defined(const struct bulkhead_gating *gating, const Elf64_Sym *symbol, int type)
{
	const struct bulkhead_image *image = gating->image;
	const Elf64_Shdr *section = &image->sections[symbol->st_shndx];

	if (ELF64_ST_TYPE(symbol->st_info) != type || symbol->st_shndx == SHN_UNDEF ||
	    symbol->st_shndx >= image->header->e_shnum)
		return false;
	/* Linux has taken the per-CPU section's SHF_ALLOC away. */
	return section->sh_flags & (type == STT_FUNC ? SHF_EXECINSTR : SHF_WRITE);
}

/* Returns the number of records, and fills them in if there is room. */
static size_t list_entries(struct bulkhead_gating *gating, struct bulkhead_entry_record *records)
{
	const Elf64_Sym *symbol;
	size_t count = 0, first;
	unsigned long stub;

	for (symbol = gating->symbols; symbol < gating->symbols + gating->nr_symbols; symbol++) {
		if (!is_defined(gating, symbol, STT_FUNC))
			continue;
		stub = bulkhead_emit_stub(gating, symbol->st_value, bulkhead_gate_wide);
		if (records) {
			/* A function with several names still has one address. */
			records[count] = (struct bulkhead_entry_record){
				stub, symbol->st_value, gating->names + symbol->st_name
			};
			for (first = 0; records[first].body != symbol->st_value; first++)
				;
			records[count].stub = records[first].stub;
		}
		count++;
	}
	return count;
}

static size_t list_variables(const struct bulkhead_gating *gating,
			     struct bulkhead_variable_label *labels)
{
	const Elf64_Sym *symbol;
	size_t count = 0;

	for (symbol = gating->symbols; symbol < gating->symbols + gating->nr_symbols; symbol++) {
		if (!is_defined(gating, symbol, STT_OBJECT))
			continue;
		if (labels)
			labels[count] = (struct bulkhead_variable_label){
				symbol->st_value, gating->names + symbol->st_name, "", symbol->st_size
			};
		/* The core writes it, and the policy protects it, as its struct. */
		if (labels && symbol->st_value == (unsigned long)gating->image->module)
			labels[count].type = "struct module";
		count++;
	}
	return count;
}

/* These list places in code for the kernel to patch, unwind or trace. Nothing calls through them. */
static bool is_bookkeeping(const char *name)
{
	static const char *const parts[] = {
		"__bug_table", "__ex_table", "__jump_table", "__mcount_loc", "__patchable", "_sites",
		".altinstructions", ".ibt_endbr", ".orc_", ".parainstructions", ".smp_locks",
	};
	size_t i;

	for (i = 0; i < ARRAY_SIZE(parts); i++)
		if (strstr(name, parts[i]))
			return true;
	return false;
}

static void point_at_stub(const struct bulkhead_gating *gating, const struct bulkhead_tables *tables,
			  const Elf64_Shdr *section, const Elf64_Rela *relocation)
{
	u32 type = ELF64_R_TYPE(relocation->r_info);
	u8 *place = (u8 *)section->sh_addr + relocation->r_offset;
	bool is_relative = type == R_X86_64_PC32 || type == R_X86_64_PLT32;
	const struct bulkhead_entry_record *record = tables->entries;
	unsigned long target;

	/* A branch stays within the compartment. The kernel's code has no other relative reference. */
	if (is_relative && section->sh_flags & SHF_EXECINSTR)
		return;
	target = gating->symbols[ELF64_R_SYM(relocation->r_info)].st_value + relocation->r_addend;
	while (record < tables->entries + tables->nr_entries && record->body != target)
		record++;
	if (record == tables->entries + tables->nr_entries)
		return;
	if (type == R_X86_64_64)
		put_unaligned_le64(record->stub, place);
	else if (type == R_X86_64_32S || is_relative)
		put_unaligned_le32(record->stub - (is_relative ? (unsigned long)place : 0), place);
}

static void point_at_stubs(const struct bulkhead_gating *gating, const struct bulkhead_tables *tables)
{
	const struct bulkhead_image *image = gating->image;
	const Elf64_Shdr *list, *section;
	size_t i;

	bulkhead_for_each_section(list, image) {
		if (list->sh_type != SHT_RELA || list->sh_info >= image->header->e_shnum)
			continue;
		section = &image->sections[list->sh_info];
		if (!(section->sh_flags & SHF_ALLOC) ||
		    is_bookkeeping(bulkhead_section_name(image, section)))
			continue;
		for (i = 0; i < list->sh_size / sizeof(Elf64_Rela); i++)
			point_at_stub(gating, tables, section, (Elf64_Rela *)list->sh_addr + i);
	}
}

static void find_data(const struct bulkhead_image *image, struct bulkhead_tables *tables)
{
	const Elf64_Shdr *section;
	u32 count = 0;

	bulkhead_for_each_section(section, image)
		if (section->sh_flags & SHF_ALLOC && section->sh_flags & SHF_WRITE &&
		    PAGE_ALIGNED(section->sh_addr) && count < BULKHEAD_DATA_SPANS &&
		    is_ordinary_data(bulkhead_section_name(image, section)))
			tables->data[count++] = (struct bulkhead_span){
				section->sh_addr, PAGE_ALIGN(section->sh_size)
			};
}

static void *carve(void **free, size_t size)
{
	*free += ALIGN(size, sizeof(long));
	return *free - ALIGN(size, sizeof(long));
}

/* The second round. The code comes first, and has its pages to itself. */
static void fill(struct bulkhead_gating *gating, struct bulkhead_tables *tables, size_t names_size)
{
	void *free = (void *)tables->stubs.start;
	struct bulkhead_variable_label *variables;
	struct bulkhead_entry_record *entries;

	gating->code = memset(carve(&free, PAGE_ALIGN(gating->code_size)), INT3_INSN_OPCODE,
			      PAGE_ALIGN(gating->code_size));
	entries = carve(&free, tables->nr_entries * sizeof(*entries));
	variables = carve(&free, tables->labels.nr_variables * sizeof(*variables));
	gating->sites = carve(&free, gating->nr_sites * sizeof(*gating->sites));
	gating->detours = carve(&free, gating->nr_detours * sizeof(*gating->detours));
	gating->names = memcpy(free, gating->names, names_size);
	gating->code_size = 0;
	gating->nr_sites = 0;
	gating->nr_detours = 0;

	list_entries(gating, entries);
	list_variables(gating, variables);
	bulkhead_gate_branches(gating);
	tables->entries = entries;
	tables->labels.variables = variables;
	tables->labels.sites = gating->sites;
	tables->labels.nr_sites = gating->nr_sites;
	tables->detours = gating->detours;
	tables->nr_detours = gating->nr_detours;
	point_at_stubs(gating, tables);
}

/* On success, the caller frees @tables->stubs with bulkhead_free_code(). */
int bulkhead_gate_binary(const struct bulkhead_image *image, u32 compartment,
			 struct bulkhead_tables *tables)
{
	struct bulkhead_gating gating = { image, compartment };
	const Elf64_Shdr *section, *names = NULL;
	struct bulkhead_span *stubs = &tables->stubs;
	int error;

	bulkhead_for_each_section(section, image)
		if (section->sh_type == SHT_SYMTAB && !names) {
			gating.symbols = (void *)section->sh_addr;
			gating.nr_symbols = section->sh_size / sizeof(*gating.symbols);
			names = &image->sections[section->sh_link];
		}
	gating.names = (void *)image->header + names->sh_offset;
	tables->nr_entries = list_entries(&gating, NULL);
	tables->labels.nr_variables = list_variables(&gating, NULL);
	error = bulkhead_gate_branches(&gating);
	if (error)
		return error;
	stubs->size = PAGE_ALIGN(gating.code_size) +
		      PAGE_ALIGN(tables->nr_entries * sizeof(*tables->entries) +
				 tables->labels.nr_variables * sizeof(*tables->labels.variables) +
				 gating.nr_sites * sizeof(*gating.sites) +
				 gating.nr_detours * sizeof(*gating.detours) + names->sh_size);
	stubs->start = (unsigned long)bulkhead_alloc_code(stubs->size);
	if (!stubs->start)
		return -ENOMEM;
	fill(&gating, tables, names->sh_size);
	find_data(image, tables);
#ifdef CONFIG_HAVE_STATIC_CALL_INLINE
	/* Linux would put direct calls back in place of those to the trampolines. */
	image->module->num_static_call_sites = 0;
#endif
	set_vm_flush_reset_perms((void *)stubs->start);
	tables->code_size = PAGE_ALIGN(gating.code_size);
	error = set_memory_ro(stubs->start, PFN_UP(stubs->size));
	if (error)
		bulkhead_free_code((void *)stubs->start);
	return error;
}
