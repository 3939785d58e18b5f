/* SPDX-License-Identifier: GPL-2.0 */
/* Tops up what the monitor takes in atomic context. */

#ifndef _BULKHEAD_WORKER_H
#define _BULKHEAD_WORKER_H

void bulkhead_wake_worker(void);

#endif /* _BULKHEAD_WORKER_H */
