/* SPDX-License-Identifier: GPL-2.0 */
/* Shared locals, which live in a pool under their class's key while their function runs. */

#ifndef _BULKHEAD_CLIENT_LOCALS_H
#define _BULKHEAD_CLIENT_LOCALS_H

#include "objects/slots.h"

void *bulkhead_borrow_slot(const struct bulkhead_movable_label *label, void *local);
void bulkhead_return_slot(const struct bulkhead_movable_label *label, void *slot);
void bulkhead_place_locals(const struct bulkhead_labels *labels, u32 compartment);

#endif /* _BULKHEAD_CLIENT_LOCALS_H */
