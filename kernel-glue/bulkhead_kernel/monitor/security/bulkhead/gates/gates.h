/* SPDX-License-Identifier: GPL-2.0 */
/* What the gates' assembly and their C have of each other. */

#ifndef _BULKHEAD_GATES_GATES_H
#define _BULKHEAD_GATES_GATES_H

#include <linux/uaccess.h>

#include "entry/services.h"

/* A call that no gate can pass on by itself. */
struct bulkhead_request {
	unsigned long arguments[6];
	unsigned long address;
	/* The caller's, and afterwards the callee's. */
	unsigned long flags;
};

static_assert(offsetof(struct bulkhead_request, flags) == REQUEST_FLAGS);

typedef void bulkhead_handler_t(struct pt_regs *regs, unsigned long error_code);

/* What stands for a module's allocations. Its last argument is the site. */
extern unsigned long bulkhead_allocator;

asmlinkage void bulkhead_gate(void);
asmlinkage void bulkhead_gate_wide(void);
asmlinkage void bulkhead_checked(void);
/* For each set of the six registers that may hold pointers. */
extern const unsigned long bulkhead_screened[];
asmlinkage void bulkhead_preempt(void);
asmlinkage struct bulkhead_answer bulkhead_call_across(long a0, long a1, long a2, long a3, long a4,
						       const void *address);
asmlinkage void __noreturn bulkhead_start_over(void *stack, void (*function)(void *unused));
asmlinkage void bulkhead_call_surely(void *argument, const void *function);
asmlinkage struct pt_regs *bulkhead_relay(struct pt_regs *regs, unsigned long error_code,
					  bulkhead_handler_t *const *handler);
asmlinkage struct bulkhead_answer bulkhead_enter_for(struct bulkhead_request *request,
						     const struct bulkhead_route *route, int index,
						     u32 stack, const void *stack_arguments);

asmlinkage void __noreturn bulkhead_unwind(long result, u32 flags);

asmlinkage unsigned long bulkhead_ask_the_way(unsigned long address, unsigned long ip);
asmlinkage struct bulkhead_answer bulkhead_check_call(struct bulkhead_call *call);
asmlinkage struct bulkhead_answer bulkhead_cross(struct bulkhead_request *request, u32 running);
asmlinkage void bulkhead_reschedule(void);
asmlinkage void bulkhead_divert(struct pt_regs *regs, unsigned long error_code,
				bulkhead_handler_t *const *handler, u32 rights);

struct bulkhead_answer bulkhead_call_module(struct bulkhead_request *request,
					    const struct bulkhead_route *route, int index,
					    const void *stack_arguments);
void bulkhead_move_to(u32 compartment);
bool bulkhead_is_handler(unsigned long address);
struct pt_regs *bulkhead_run_handler(struct bulkhead_call *call,
				     const struct bulkhead_request *request);

extern const struct exception_table_entry __start___ex_table[], __stop___ex_table[];
extern bulkhead_handler_t *const __start_bulkhead_handlers[], *const __stop_bulkhead_handlers[];

#endif /* _BULKHEAD_GATES_GATES_H */
