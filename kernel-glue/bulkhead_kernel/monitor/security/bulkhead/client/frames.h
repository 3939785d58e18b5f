/* SPDX-License-Identifier: GPL-2.0 */
/* Keeps each page's record. */

#ifndef _BULKHEAD_CLIENT_FRAMES_H
#define _BULKHEAD_CLIENT_FRAMES_H

#include "objects/frames.h"

void bulkhead_label_pages(struct page *page, unsigned int order,
			  const struct bulkhead_site_label *site);
void bulkhead_recall_pages(u32 compartment);

#endif /* _BULKHEAD_CLIENT_FRAMES_H */
