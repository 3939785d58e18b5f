/* SPDX-License-Identifier: GPL-2.0 */
/* Checks function pointers. */

#ifndef _BULKHEAD_CLIENT_POINTERS_H
#define _BULKHEAD_CLIENT_POINTERS_H

#include "objects/labels.h"

void *bulkhead_check_pointer(struct bulkhead_pointer_label *label, void *target, const void *source);
void bulkhead_guard_pointers(const struct bulkhead_labels *labels, u32 compartment);
void bulkhead_unguard_pointers(const struct bulkhead_labels *labels);
void bulkhead_forget_pointers(const struct bulkhead_module *gone);

#endif /* _BULKHEAD_CLIENT_POINTERS_H */
