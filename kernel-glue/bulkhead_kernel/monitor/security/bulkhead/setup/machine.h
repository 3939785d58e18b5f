/* SPDX-License-Identifier: GPL-2.0 */
/* What the machine must not be doing while it has a policy. */

#ifndef _BULKHEAD_SETUP_MACHINE_H
#define _BULKHEAD_SETUP_MACHINE_H

int bulkhead_check_machine(char *message);
void bulkhead_restrict_machine(void);

#endif /* _BULKHEAD_SETUP_MACHINE_H */
