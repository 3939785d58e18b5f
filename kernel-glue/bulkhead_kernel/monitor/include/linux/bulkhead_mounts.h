/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for unmounting a file system whose module has failed. */

#ifndef _LINUX_BULKHEAD_MOUNTS_H
#define _LINUX_BULKHEAD_MOUNTS_H

struct super_block;

void bulkhead_discard_new_inodes(struct super_block *mount);
void bulkhead_forget_inodes(struct super_block *mount);

#endif /* _LINUX_BULKHEAD_MOUNTS_H */
