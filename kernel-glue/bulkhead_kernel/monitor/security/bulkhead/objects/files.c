// SPDX-License-Identifier: GPL-2.0
/*
 * A module may write the pages of its own mounts and disks, and those that are held for a read.
 * Other modules can write an inode, so none of its pointers is sure to lead anywhere.
 */

#include <linux/blkdev.h>
#include <linux/buffer_head.h>
#include <linux/uaccess.h>

#include "objects/files.h"
#include "objects/frames.h"
#include "state/ledger.h"
#include "state/modules.h"

/* The object of a rule that lifts all this. knowledge.toml has the same name. */
#define ANY_FILE	"any file's data"

/* Gives 0 where there is no memory. */
#define FETCH(place) ({								\
	typeof((void)0, place) _value = 0;					\
										\
	copy_from_kernel_nofault(&_value, &(place), sizeof(_value));		\
	_value;									\
})

static int compare_ends(const void *key, const void *item)
{
	const struct bulkhead_gate *wanted = key, *gate = item;

	return wanted->source - gate->source ?: wanted->target - gate->target;
}

/* A file system has libraries write for it, as ext4 has jbd2. */
static bool calls(u32 source, u32 target)
{
	const struct bulkhead_gate wanted = { .source = source, .target = target };
	const struct bulkhead_gate *gates = bulkhead_root.policy.gates;
	u32 count = bulkhead_root.policy.nr_gates;
	u32 i = bulkhead_bisect(&wanted, gates, count, sizeof(wanted), compare_ends);

	for (; i < count && !compare_ends(&wanted, &gates[i]); i++)
		if (gates[i].kind == BULKHEAD_GATE_CALL)
			return true;
	return false;
}

/* Returns the compartment whose module or heap has an address. */
static u32 owner_of(const void *address)
{
	const struct bulkhead_module *module = bulkhead_module_at((unsigned long)address);
	u32 tag = bulkhead_is_direct(address) ? bulkhead_tag_of(PHYS_PFN(__pa(address))) : 0;

	return module ? module->compartment : tag >= BULKHEAD_KEYS ? tag - BULKHEAD_KEYS : BULKHEAD_CORE;
}

/* @holder is a mount, or whatever else has claimed a disk. */
static bool serves(u32 compartment, const struct super_block *holder)
{
	u32 owner = owner_of(FETCH(holder->s_op));

	if (owner == BULKHEAD_CORE)
		owner = owner_of(holder);
	return owner == compartment || owner_of(FETCH(holder->s_type)) == compartment ||
	       (owner != BULKHEAD_CORE && calls(owner, compartment));
}

static bool is_own(u32 compartment, struct inode *inode)
{
	struct super_block *mount = FETCH(inode->i_sb);

#ifdef CONFIG_BLOCK
	if (sb_is_blkdev_sb(mount))
		return serves(compartment, FETCH(I_BDEV(inode)->bd_holder));
#endif
	/* What no process can mount is only memory, such as a graphics driver's. */
	return serves(compartment, mount) || FETCH(mount->s_flags) & SB_KERNMOUNT;
}

/* A disk's block may be read again while its page is up to date. */
static bool has_unread_block(struct folio *folio)
{
#ifdef CONFIG_BLOCK
	struct buffer_head *first = folio_test_private(folio) ? folio->private : NULL, *block = first;
	unsigned int count;

	for (count = 0; block && count < MAX_BUF_PER_PAGE; count++) {
		if (FETCH(block->b_page) != &folio->page)
			return false;
		if ((FETCH(block->b_state) & (BIT(BH_Lock) | BIT(BH_Uptodate))) == BIT(BH_Lock))
			return true;
		block = FETCH(block->b_this_page);
	}
#endif
	return false;
}

/* A process may also read into a file that it has mapped for writing. The caller holds it too. */
static bool is_being_read(struct folio *folio)
{
	long known = folio_mapcount(folio) + folio_nr_pages(folio) + folio_test_private(folio) + 1;

	return !folio_test_uptodate(folio) || folio_maybe_dma_pinned(folio) ||
	       (folio_test_dirty(folio) && folio_mapped(folio) && folio_ref_count(folio) > known) ||
	       has_unread_block(folio);
}

bool bulkhead_is_others_folio(struct folio *folio, struct bulkhead_event *event)
{
	struct address_space *mapping = READ_ONCE(folio->mapping);
	const struct bulkhead_object *object;
	struct bulkhead_slice rules;

	if (event->compartment == BULKHEAD_CORE || folio_test_slab(folio) || folio_test_reserved(folio) ||
	    PageTable(&folio->page) || !mapping || (unsigned long)mapping & PAGE_MAPPING_FLAGS ||
	    is_being_read(folio) || is_own(event->compartment, FETCH(mapping->host)))
		return false;
	rules = bulkhead_find_objects(ANY_FILE);
	bulkhead_for_each(object, objects, rules)
		if (bulkhead_is_among(object->members, event->compartment))
			return false;
	event->object = ANY_FILE;
	event->rule = "the file is on none of its mounts, and is not being read";
	return true;
}

bool bulkhead_is_others_file(unsigned long address, struct bulkhead_event *event)
{
	struct folio *folio = bulkhead_is_direct((void *)address) ? virt_to_folio((void *)address) : NULL;
	bool is_others;

	if (!folio || !READ_ONCE(folio->mapping) || !folio_try_get(folio))
		return false;
	is_others = bulkhead_is_others_folio(folio, event);
	folio_put(folio);
	return is_others;
}
