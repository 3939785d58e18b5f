// SPDX-License-Identifier: GPL-2.0
/*
 * A call that has failed may have held inodes. Whether it had passed one on cannot be told then, but
 * at the end of a mount no reference is left that anyone will drop.
 */

#include <linux/buffer_head.h>
#include <linux/bulkhead_mounts.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/writeback.h>

#include "state/modules.h"

static bool owner_has_failed(const void *table)
{
	const struct bulkhead_module *module;

	if (!READ_ONCE(bulkhead_root.active))
		return false;
	/* The mount holds it. */
	module = bulkhead_module_at((unsigned long)table);
	return module && READ_ONCE(module->has_failed);
}

static bool has_failed(const struct super_block *mount)
{
	return owner_has_failed(mount->s_type) || owner_has_failed(mount->s_op);
}

/* Linux insists that an inode is left empty and clear, which a call that is unwound has not done. */
void bulkhead_finish_eviction(struct inode *inode)
{
	if (inode->i_state & I_CLEAR || !has_failed(inode->i_sb))
		return;
	truncate_inode_pages_final(&inode->i_data);
	invalidate_inode_buffers(inode);
	clear_inode(inode);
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

	while (has_failed(mount) && (inode = find_inode(mount, I_NEW)))
		discard_new_inode(inode);
}

/* Any others are leaked, where neither a lookup nor writeback can find them. */
void bulkhead_forget_inodes(struct super_block *mount)
{
	struct inode *inode;

	while (has_failed(mount) && (inode = find_inode(mount, 0))) {
		remove_inode_hash(inode);
		inode_io_list_del(inode);
		truncate_inode_pages_final(&inode->i_data);
		spin_lock(&mount->s_inode_list_lock);
		list_del_init(&inode->i_sb_list);
		spin_unlock(&mount->s_inode_list_lock);
	}
}
