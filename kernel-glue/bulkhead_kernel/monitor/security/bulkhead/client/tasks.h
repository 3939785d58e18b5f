/* SPDX-License-Identifier: GPL-2.0 */
/* What <linux/uaccess.h> declares only for modules. */

#ifndef _BULKHEAD_CLIENT_TASKS_H
#define _BULKHEAD_CLIENT_TASKS_H

void bulkhead_count_faults_off(int step);

#endif /* _BULKHEAD_CLIENT_TASKS_H */
