/* SPDX-License-Identifier: GPL-2.0 */
/* Signed blobs. */

#ifndef _BULKHEAD_SETUP_SIGNATURE_H
#define _BULKHEAD_SETUP_SIGNATURE_H

#include <linux/types.h>

const char *bulkhead_check_signature(const void *blob, size_t *size);

#endif /* _BULKHEAD_SETUP_SIGNATURE_H */
