/* SPDX-License-Identifier: GPL-2.0 */
/* Whose files' pages a module may write. */

#ifndef _BULKHEAD_OBJECTS_FILES_H
#define _BULKHEAD_OBJECTS_FILES_H

#include <linux/mm.h>

#include "state/log.h"

/* These describe the page in @event, whose compartment is the writer. The first needs it held. */
bool bulkhead_is_others_folio(struct folio *folio, struct bulkhead_event *event);
bool bulkhead_is_others_file(unsigned long address, struct bulkhead_event *event);

#endif /* _BULKHEAD_OBJECTS_FILES_H */
