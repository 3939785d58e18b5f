/* SPDX-License-Identifier: GPL-2.0 */
/* The hooks for ftrace, probes, trace events and BPF. */

#ifndef _LINUX_BULKHEAD_TRACING_H
#define _LINUX_BULKHEAD_TRACING_H

#include <linux/bulkhead_text.h>

struct ftrace_ops;
struct ftrace_regs;
struct pt_regs;

typedef void bulkhead_tracer_t(unsigned long ip, unsigned long parent, struct ftrace_ops *ops,
			       struct ftrace_regs *regs);

bulkhead_tracer_t bulkhead_trace;
void bulkhead_set_tracer(bulkhead_tracer_t *tracer);
void *bulkhead_route_trace(unsigned long site, unsigned long target);

/* The breakpoints that kprobes has planted. text_mutex guards it. */
extern unsigned int bulkhead_nr_probes;

bool bulkhead_may_probe(const void *address);
bool bulkhead_may_hook_return(const struct pt_regs *regs);
/* The caller has the monitor's rights, or has interrupted it. */
bool bulkhead_is_busy(void);

void bulkhead_lend_event(void *record, size_t size, struct pt_regs *regs);
void bulkhead_end_event(void);

/* Returns four bytes of code, or 0. */
static inline u32 bulkhead_peek(const void *code)
{
	u32 word = 0;

	bulkhead_read_code(&word, code, sizeof(word));
	return word;
}

#endif /* _LINUX_BULKHEAD_TRACING_H */
