/* SPDX-License-Identifier: GPL-2.0 */
/* Ends a call in which a module has failed. */

#ifndef _BULKHEAD_GATES_RECOVER_H
#define _BULKHEAD_GATES_RECOVER_H

#include <linux/linkage.h>

/* For the innermost call, whose module had @flags. It returns only if that would not be safe. */
void bulkhead_recover(unsigned long flags);
/* The same, for a module that cannot go on. If it returns, the known locks are free for an oops. */
void bulkhead_end_call(unsigned long flags);
void __noreturn bulkhead_abandon(const char *what);
asmlinkage void bulkhead_judge_return(void);

#endif /* _BULKHEAD_GATES_RECOVER_H */
