// SPDX-License-Identifier: GPL-2.0
/*
 * A call that has failed may have held inodes. Whether it had passed one on cannot be told then, but
 * at the end of a mount no reference is left that anyone will drop.
 */

#include <linux/bulkhead_mounts.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/writeback.h>

#include "gates/supply.h"
#include "state/modules.h"

static bool has_failed(const void *table)
{
	const struct bulkhead_module *module;
	unsigned int cpu;
	u32 party;

	if (!READ_ONCE(bulkhead_root.active))
		return false;
	/* The mount holds it. */
	module = bulkhead_module_at((unsigned long)table);
	party = module ? bulkhead_party_of(module->compartment) : 0;
	for_each_possible_cpu(cpu)
		if (party && per_cpu_ptr(bulkhead_supplies[party], cpu)->unwound)
			return true;
	return false;
}

static struct inode *find_inode(struct super_block *mount, unsigned long state)
{
	struct inode *inode, *found = NULL;

	spin_lock(&mount->s_inode_list_lock);
	list_for_each_entry(inode, &mount->s_inodes, i_sb_list)
		if (!found && atomic_read(&inode->i_count) && (inode->i_state & state) == state)
			found = inode;
	spin_unlock(&mount->s_inode_list_lock);
	return found;
}

/* Those that were never finished go the usual way, while the file system still can take them. */
void bulkhead_discard_new_inodes(struct super_block *mount)
{
	struct inode *inode;

	while ((has_failed(mount->s_type) || has_failed(mount->s_op)) &&
	       (inode = find_inode(mount, I_NEW)))
		discard_new_inode(inode);
}

/* Any others are leaked, where neither a lookup nor writeback can find them. */
void bulkhead_forget_inodes(struct super_block *mount)
{
	struct inode *inode;

	while ((has_failed(mount->s_type) || has_failed(mount->s_op)) && (inode = find_inode(mount, 0))) {
		remove_inode_hash(inode);
		inode_io_list_del(inode);
		truncate_inode_pages_final(&inode->i_data);
		spin_lock(&mount->s_inode_list_lock);
		list_del_init(&inode->i_sb_list);
		spin_unlock(&mount->s_inode_list_lock);
	}
}
