/* SPDX-License-Identifier: GPL-2.0 */
/* The locks that a call into a module holds. passes/Locks.cpp calls the first two. */

#ifndef _BULKHEAD_CLIENT_HELD_H
#define _BULKHEAD_CLIENT_HELD_H

#include "state/calls.h"

void bulkhead_took(unsigned long lock, unsigned long result, void *release);
void bulkhead_gives(unsigned long lock, unsigned long must_be_own);
void bulkhead_release(const struct bulkhead_head *failed);

#endif /* _BULKHEAD_CLIENT_HELD_H */
