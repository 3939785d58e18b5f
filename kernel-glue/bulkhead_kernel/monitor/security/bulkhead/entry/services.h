/* SPDX-License-Identifier: GPL-2.0 */
/* What can be asked of the monitor. */

#ifndef _BULKHEAD_ENTRY_SERVICES_H
#define _BULKHEAD_ENTRY_SERVICES_H

#include <linux/linkage.h>

#include "state/calls.h"

enum bulkhead_service {
	/* Anyone's. Assembly asks for those before these. */
	BULKHEAD_INTERRUPT = SERVICE_CHANGED_RETURN + 1,
	BULKHEAD_FIND_WAY,
	BULKHEAD_RUN_INSTRUCTION,
	BULKHEAD_REFUSE_POINTER,
	BULKHEAD_REMEMBER_POINTER,
	BULKHEAD_CHANGE_ENTRIES,
	/* The core's. */
	BULKHEAD_LOAD_ROOT,
	BULKHEAD_GO_TO,
	BULKHEAD_ADMIT_CALL,
	BULKHEAD_ADMIT_RELEASE,
	BULKHEAD_RAISE_FENCE,
	BULKHEAD_LIFT_FENCE,
	BULKHEAD_VACATE_SLOT,
	BULKHEAD_ENFORCE,
	BULKHEAD_AUDIT_ONE,
	BULKHEAD_ENFORCE_ONE,
	BULKHEAD_LOG_REFUSAL,
	BULKHEAD_MATCH_TEMPLATE,
	BULKHEAD_DO_NOTHING,
	/* The core's, under the tables' lock. */
	BULKHEAD_ADOPT_ROOT,
	BULKHEAD_RELEASE_TABLE,
	BULKHEAD_RETAG,
	BULKHEAD_PATCH_CODE,
	BULKHEAD_READ_CODE,
	BULKHEAD_ADMIT_GENERATED,
	BULKHEAD_ADD_SPARES,
	BULKHEAD_TRIM_COPIES,
	BULKHEAD_OPEN_DOMAIN,
	BULKHEAD_ADD_STACK,
	BULKHEAD_RESET_STACK,
	BULKHEAD_REMOVE_STACK,
	BULKHEAD_LINK_MODULE,
	BULKHEAD_UNLINK_MODULE,
	BULKHEAD_BURY_MODULE,
	BULKHEAD_RECLAIM_ROUTES,
	BULKHEAD_ADOPT_EDITION,
};

/* As a function returns it, in %rax and %rdx. */
struct bulkhead_answer {
	long error;
	unsigned long value;
};

asmlinkage struct bulkhead_answer bulkhead_ask(unsigned int service, const void *argument,
					       unsigned long number);
asmlinkage struct bulkhead_answer bulkhead_dispatch(unsigned int service, void *argument,
						    unsigned long number, struct bulkhead_cpu *cpu);
asmlinkage void bulkhead_do_nothing(void);
/* Calls the function in an answer with the value there. */
asmlinkage void bulkhead_end_task(void);

static __always_inline long bulkhead_service(enum bulkhead_service service, const void *argument)
{
	return bulkhead_ask(service, argument, 0).error;
}

static __always_inline long bulkhead_service_for(enum bulkhead_service service, unsigned long number)
{
	return bulkhead_ask(service, NULL, number).error;
}

#endif /* _BULKHEAD_ENTRY_SERVICES_H */
