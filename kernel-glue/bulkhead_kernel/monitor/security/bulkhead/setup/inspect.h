/* SPDX-License-Identifier: GPL-2.0 */
/* `bulkheadctl check`. */

#ifndef _BULKHEAD_SETUP_INSPECT_H
#define _BULKHEAD_SETUP_INSPECT_H

struct seq_file;

int bulkhead_show_inspection(struct seq_file *file, void *unused);

#endif /* _BULKHEAD_SETUP_INSPECT_H */
