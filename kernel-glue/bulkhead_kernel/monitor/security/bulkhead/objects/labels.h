/* SPDX-License-Identifier: GPL-2.0 */
/* Finds variables and sites in the compiler's tables. */

#ifndef _BULKHEAD_OBJECTS_LABELS_H
#define _BULKHEAD_OBJECTS_LABELS_H

#include "state/labels.h"

struct bulkhead_labels bulkhead_core_labels(void);
void bulkhead_sort_locals(const struct bulkhead_labels *labels);
void bulkhead_sort_labels(void);
u32 bulkhead_built_keys(void);
void bulkhead_look_up_sites(const struct bulkhead_labels *labels, u32 compartment);
bool bulkhead_describe_site(const struct bulkhead_site_label *site, struct bulkhead_instance *found);
bool bulkhead_find_variable(unsigned long address, bool percpu, struct bulkhead_instance *found);
bool bulkhead_find_percpu_variable(unsigned long address, struct bulkhead_instance *found);

#endif /* _BULKHEAD_OBJECTS_LABELS_H */
