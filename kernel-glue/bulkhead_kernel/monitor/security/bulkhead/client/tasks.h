/* SPDX-License-Identifier: GPL-2.0 */
/* The core's stacks, and a task's open calls into modules. */

#ifndef _BULKHEAD_CLIENT_TASKS_H
#define _BULKHEAD_CLIENT_TASKS_H

/* <linux/uaccess.h> declares it only for modules. */
void bulkhead_count_faults_off(int step);
void bulkhead_mark_first_stacks(void);
void bulkhead_mark_interrupt_stacks(void);

#endif /* _BULKHEAD_CLIENT_TASKS_H */
