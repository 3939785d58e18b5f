// SPDX-License-Identifier: GPL-2.0
/* The state itself. */

#include "state/calls.h"
#include "state/ledger.h"

struct bulkhead_root bulkhead_root __page_aligned_bss;
struct bulkhead_switchboard bulkhead_switchboard __page_aligned_bss;
DEFINE_PER_CPU(u32, bulkhead_running);
DEFINE_PER_CPU(struct bulkhead_call *, bulkhead_top);
DEFINE_MUTEX(bulkhead_mutex);
unsigned long bulkhead_shadowed __ro_after_init = BIT(63);
bool bulkhead_is_turned_off __ro_after_init;
struct irq_work bulkhead_alarm, bulkhead_herald;

#define CHECK(type, member, offset) static_assert(offsetof(struct bulkhead_##type, member) == (offset))

CHECK(root, active, ROOT_ACTIVE);
CHECK(root, core_rights, ROOT_CORE_RIGHTS);
CHECK(root, cpus, ROOT_CPUS);
CHECK(root, cr4_pins, ROOT_CR4_PINS);
CHECK(root, heads, ROOT_HEADS);
CHECK(root, enforcing, ROOT_ENFORCING);
CHECK(root, pages, ROOT_PAGES);
CHECK(root, nr_pages, ROOT_NR_PAGES);
CHECK(page, tag, LEDGER_TAG);
CHECK(cpu, sp, CPU_SP);
CHECK(cpu, bp, CPU_BP);
CHECK(cpu, busy, CPU_BUSY);
CHECK(cpu, stepping, CPU_STEPPING);
CHECK(cpu, rights, CPU_RIGHTS);
CHECK(cpu, gs_base, CPU_GS_BASE);
CHECK(cpu, exception_stacks, CPU_EXCEPTION_STACKS);
CHECK(cpu, exception_bytes, CPU_EXCEPTION_BYTES);
CHECK(cpu, route, CPU_ROUTE);
CHECK(cpu, step, CPU_STEP);
CHECK(route, address, ROUTE_ADDRESS);
CHECK(route, source, ROUTE_SOURCE);
CHECK(route, way, ROUTE_WAY);
CHECK(route, errand, ROUTE_ERRAND);
CHECK(route, callee, ROUTE_CALLEE);
CHECK(route, quick, ROUTE_QUICK);
CHECK(route, caller, ROUTE_CALLER);
CHECK(route, target, ROUTE_TARGET);
CHECK(switchboard, rights, BOARD_RIGHTS);
CHECK(switchboard, owners, BOARD_OWNERS);
CHECK(switchboard, routes, BOARD_ROUTES);
CHECK(switchboard, gs_bases, BOARD_GS_BASES);
CHECK(call, outgoing, CALL_OUTGOING);
CHECK(call, errand, CALL_ERRAND);
CHECK(call, outer, CALL_OUTER);
CHECK(call, has_creds, CALL_HAS_CREDS);
CHECK(call, running, CALL_RUNNING);
CHECK(call, count, CALL_COUNT);
static_assert(sizeof(struct bulkhead_page) == BIT(LEDGER_SHIFT));
static_assert(BULKHEAD_ARENA_SIZE == (size_t)STACK_SLOTS * STACK_SLOT_SIZE);
static_assert(sizeof(struct pt_regs) == REGS_WORDS * sizeof(long));
static_assert(CONTEXT_BITS == (NMI_MASK | HARDIRQ_MASK | SOFTIRQ_OFFSET));
static_assert(sizeof(struct bulkhead_head) == STACK_HEAD_SIZE);
static_assert(offsetof(struct bulkhead_head, faults_off) == HEAD_FAULTS_OFF);

/* Returns why no policy can be enforced, or NULL if one can. */
const char *bulkhead_why_unavailable(void)
{
	return bulkhead_is_turned_off ? "the kernel was booted with bulkhead=off" : bulkhead_why_no_keys();
}
