/* SPDX-License-Identifier: GPL-2.0 */
/* Prints the log's records in the kernel's own. */

#ifndef _BULKHEAD_SETUP_JOURNAL_H
#define _BULKHEAD_SETUP_JOURNAL_H

void bulkhead_follow_log(void);

#endif /* _BULKHEAD_SETUP_JOURNAL_H */
