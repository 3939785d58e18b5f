/* SPDX-License-Identifier: GPL-2.0 */
/* A module's ELF file, while it loads. */

#ifndef _BULKHEAD_SETUP_IMAGE_H
#define _BULKHEAD_SETUP_IMAGE_H

#include <linux/elf.h>

#include "state/modules.h"

struct bulkhead_image {
	struct module *module;
	const Elf64_Ehdr *header;
	const Elf64_Shdr *sections;
};

/* What the compiler lists in a module, or what binary.c works out for one that lacks it. */
struct bulkhead_tables {
	const struct bulkhead_entry_record *entries;
	const struct bulkhead_file_record *files;
	size_t nr_entries, nr_files;
	struct bulkhead_labels labels;
	struct bulkhead_span data[BULKHEAD_DATA_SPANS], stubs;
	/* The first bytes of @stubs, which are code. */
	size_t code_size;
	const struct bulkhead_detour *detours;
	u32 nr_detours;
};

#define bulkhead_for_each_section(section, image)					\
	for (section = (image)->sections + 1;						\
	     section < (image)->sections + (image)->header->e_shnum; section++)

static inline const char *bulkhead_section_name(const struct bulkhead_image *image,
						const Elf64_Shdr *section)
{
	return (void *)image->header + image->sections[image->header->e_shstrndx].sh_offset +
	       section->sh_name;
}

static inline struct bulkhead_span bulkhead_find_section(const struct bulkhead_image *image,
							 const char *name)
{
	const Elf64_Shdr *section;

	bulkhead_for_each_section(section, image)
		if (section->sh_flags & SHF_ALLOC &&
		    !strcmp(bulkhead_section_name(image, section), name))
			return (struct bulkhead_span){ section->sh_addr, section->sh_size };
	return (struct bulkhead_span){};
}

#endif /* _BULKHEAD_SETUP_IMAGE_H */
