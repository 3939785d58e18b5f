/* SPDX-License-Identifier: GPL-2.0 */
/* The hook by which an allocator's page keeps its label when Linux moves it. */

#ifndef _LINUX_BULKHEAD_MIGRATION_H
#define _LINUX_BULKHEAD_MIGRATION_H

struct page;

/* Without a model, the page has no label. */
void bulkhead_label_like(struct page *page, struct page *model);

#endif /* _LINUX_BULKHEAD_MIGRATION_H */
