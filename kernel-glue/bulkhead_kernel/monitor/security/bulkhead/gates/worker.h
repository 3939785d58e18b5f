/* SPDX-License-Identifier: GPL-2.0 */
/* Tops up what is taken in atomic context. */

#ifndef _BULKHEAD_GATES_WORKER_H
#define _BULKHEAD_GATES_WORKER_H

#include <linux/gfp.h>

int bulkhead_grow_spares(gfp_t flags);
int bulkhead_provide_spares(gfp_t flags);

#endif /* _BULKHEAD_GATES_WORKER_H */
