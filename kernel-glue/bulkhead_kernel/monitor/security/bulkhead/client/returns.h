/* SPDX-License-Identifier: GPL-2.0 */
/* The shadows of the core's stacks. */

#ifndef _BULKHEAD_CLIENT_RETURNS_H
#define _BULKHEAD_CLIENT_RETURNS_H

void bulkhead_key_shadows(void);

/* What guarded code calls, in its own convention. */
void bulkhead_keep_passed(void);
void bulkhead_keep_stacked(void);
void bulkhead_return_held(void);
void bulkhead_return_kept(void);

#endif /* _BULKHEAD_CLIENT_RETURNS_H */
