/* SPDX-License-Identifier: GPL-2.0 */
/* Checks on function pointers that another compartment may have written. */

#ifndef _BULKHEAD_POINTERS_H
#define _BULKHEAD_POINTERS_H

#include "labels.h"

void *bulkhead_check_pointer(const struct bulkhead_pointer_label *label, void *target);
void bulkhead_guard_pointers(const struct bulkhead_labels *labels, u32 compartment);
long bulkhead_refuse_pointer(u32 source, const void *argument);

#endif /* _BULKHEAD_POINTERS_H */
