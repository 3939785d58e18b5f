/* SPDX-License-Identifier: GPL-2.0 */
/* Takes a module's calls of its own functions past their stubs. */

#ifndef _BULKHEAD_SETUP_STUBS_H
#define _BULKHEAD_SETUP_STUBS_H

#include "setup/image.h"

void bulkhead_skip_own_stubs(const struct bulkhead_image *image,
			     const struct bulkhead_tables *tables, u32 compartment);

#endif /* _BULKHEAD_SETUP_STUBS_H */
