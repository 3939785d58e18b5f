/* SPDX-License-Identifier: GPL-2.0 */
/* What has to stay as it is when one policy replaces another. */

#ifndef _BULKHEAD_POLICY_LAYOUT_H
#define _BULKHEAD_POLICY_LAYOUT_H

#include "policy/blob.h"

const char *bulkhead_compare_layouts(const struct bulkhead_policy *old,
				     const struct bulkhead_policy *new);

#endif /* _BULKHEAD_POLICY_LAYOUT_H */
