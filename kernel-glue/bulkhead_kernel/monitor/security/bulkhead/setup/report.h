/* SPDX-License-Identifier: GPL-2.0 */
/* Prints the log and the counters. */

#ifndef _BULKHEAD_SETUP_REPORT_H
#define _BULKHEAD_SETUP_REPORT_H

#include "state/log.h"

struct seq_file;

void bulkhead_show_record(struct seq_file *file, const struct bulkhead_record *record);
int bulkhead_show_log(struct seq_file *file, void *unused);
int bulkhead_show_stats(struct seq_file *file, void *unused);

#endif /* _BULKHEAD_SETUP_REPORT_H */
