/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for clearing up a file system whose module has failed. */

#ifndef _LINUX_BULKHEAD_MOUNTS_H
#define _LINUX_BULKHEAD_MOUNTS_H

struct inode;
struct super_block;

void bulkhead_finish_eviction(struct inode *inode);
void bulkhead_discard_new_inodes(struct super_block *mount);
void bulkhead_forget_inodes(struct super_block *mount);

#endif /* _LINUX_BULKHEAD_MOUNTS_H */
