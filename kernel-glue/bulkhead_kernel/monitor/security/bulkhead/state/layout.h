/* SPDX-License-Identifier: GPL-2.0 */
/* What the monitor's assembly and its C agree on. root.c checks the offsets. */

#ifndef _BULKHEAD_STATE_LAYOUT_H
#define _BULKHEAD_STATE_LAYOUT_H

#include <linux/const.h>
#include <asm/page_types.h>

/* The build writes the first, from the policy. */
#include "choices.h"
#include "keys/keys.h"

#define MSR_PKRS		0x6e1
/* It stays clear, since the exit from a guest loads CR3 and the IDT. */
#define CR4_VMXE		(1 << 13)

#define BULKHEAD_KEY_CORE	0
#define BULKHEAD_KEY_CODE	1
#define BULKHEAD_KEY_MONITOR	2
#define BULKHEAD_KEY_COMMON	3
#define BULKHEAD_KEY_FOREIGN	4
#define BULKHEAD_FIRST_KEY	5
#define BULKHEAD_KEYS		16

/* Values of PKRS or PKRU. Only code is unreadable, and any keys that processes have there. */
#define ACCESS_DISABLE(key)	(_AC(1, U) << (2 * (KEY_BASE + (key))))
#define WRITE_DISABLE(key)	(_AC(2, U) << (2 * (KEY_BASE + (key))))
#define PROCESS_BITS		(ACCESS_DISABLE(0) - 1)
#define RIGHTS_MONITOR		PROCESS_BITS
#define RIGHTS_OF(key)		((0xaaaaaaaa | PROCESS_BITS | ACCESS_DISABLE(BULKHEAD_KEY_CODE)) & \
				 ~(WRITE_DISABLE(key) | WRITE_DISABLE(BULKHEAD_KEY_COMMON)))
#define RIGHTS_NONE		RIGHTS_OF(BULKHEAD_KEY_COMMON)

/* The bytes of stack arguments that a call passes on. The compiler refuses more. */
#define BULKHEAD_ARGUMENT_BYTES	256

/* The services that assembly asks for. */
#define SERVICE_FORGED_RIGHTS	0
#define SERVICE_FORGED_CR4	1
#define SERVICE_FORGED_MSR	2
#define SERVICE_LEFT_STACK	3
#define SERVICE_STEPPED		4
#define SERVICE_FALSE_RETURN	5
#define SERVICE_CHANGED_RETURN	6

/* struct bulkhead_root */
#define ROOT_ACTIVE		0
#define ROOT_CORE_RIGHTS	4
#define ROOT_CPUS		8
#define ROOT_CR4_PINS		16
#define ROOT_HEADS		24
#define ROOT_ENFORCING		32
/* passes/Writes.cpp has the next four too. */
#define ROOT_PAGES		40
#define ROOT_NR_PAGES		48

/* struct bulkhead_page */
#define LEDGER_TAG		12
#define LEDGER_SHIFT		4

/* struct bulkhead_cpu. Each CPU has a block of 1 << CPU_SHIFT bytes, whose top is its stack. */
#define CPU_SP			0
#define CPU_BP			8
#define CPU_BUSY		16
#define CPU_STEPPING		20
#define CPU_RIGHTS		24
#define CPU_GS_BASE		32
#define CPU_EXCEPTION_STACKS	40
#define CPU_EXCEPTION_BYTES	48
#define CPU_ROUTE		56
#define CPU_STEP		88
#define CPU_SHIFT		15

/*
 * A module's stack ends a slot, and its head is the last bytes of that. A guard of the same size lies
 * below. If returns are guarded, the stack's shadow and another guard come before those.
 */
#define STACK_SLOTS		65536
#define STACK_SLOT_SHIFT	(PAGE_SHIFT + THREAD_SIZE_ORDER + 1 + BULKHEAD_GUARDS_MODULES)
#define STACK_SLOT_SIZE		(1 << STACK_SLOT_SHIFT)
#define SHADOW_DISTANCE		(2 * THREAD_SIZE)
/* The arena has all slots. If the core is guarded, as many follow for its own stacks. */
#define ARENA_SHIFT		(STACK_SLOT_SHIFT + 16)
#define STACK_HEAD_SIZE		256
#define HEAD_FAULTS_OFF		8
/* These are neither a CPU's number nor an address. */
#define STACK_FREE		0x10000
#define STACK_DEAD		0x20000

/* struct bulkhead_route. An index counts in words, so that an address can scale it. */
#define ROUTE_ADDRESS		0
#define ROUTE_SOURCE		4
#define ROUTE_WAY		6
#define ROUTE_ERRAND		8
#define ROUTE_CALLEE		16
#define ROUTE_QUICK		20
#define ROUTE_CALLER		24
#define ROUTE_TARGET		26
#define ROUTE_WORDS		4
#define ROUTES			16384
#define ROUTE_MASK		((ROUTES - 1) * ROUTE_WORDS)
#define ROUTE_HASH		0x61c88647
#define ROUTE_PROBE_BITS	3

/* No party has one of these numbers. */
#define NOBODY			0xffff
#define RETIRED			0xfffe
/* The call keeps its caller's rights. */
#define WAY_JUMP		0xfffd
/* Its callee's quick twin tries first. */
#define WAY_QUICK		0xfffc
/* The core enters a module. */
#define WAY_ENTER		0xfffb
/* bulkhead_cross() sees to it. */
#define WAY_CROSS		0xfffa

/* struct bulkhead_switchboard */
#define BOARD_RIGHTS		0
#define BOARD_OWNERS		(BOARD_RIGHTS + 4 * STACK_SLOTS)
#define BOARD_ROUTES		(BOARD_OWNERS + 2 * STACK_SLOTS)
#define BOARD_GS_BASES		(BOARD_ROUTES + 8 * ROUTE_WORDS * ROUTES)

/* struct bulkhead_call */
#define CALL_OUTGOING		BULKHEAD_ARGUMENT_BYTES
#define CALL_ERRAND		(CALL_OUTGOING + 64)
#define CALL_OUTER		(CALL_ERRAND + 8)
#define CALL_HAS_CREDS		(CALL_OUTER + 14)
#define CALL_RUNNING		(CALL_OUTER + 16)
#define CALL_COUNT		(CALL_OUTER + 20)

/* The bits of the preemption count that say which kind of interrupt is being served. */
#define CONTEXT_BITS		0xff0100

/* struct bulkhead_request */
#define REQUEST_FLAGS		56

/* struct bulkhead_supply, which starts with its count. */
#define SUPPLY_STACKS		4
#define SUPPLY_SIZE		7

/* Where a piece of the assembly has its caller's frame. The first two are offsets from %rsp. */
#define UNWIND_CALLED		8
#define UNWIND_PUSHED		16
#define UNWIND_FRAME		0
/* As the last, but that frame is on another party's stack. */
#define UNWIND_ACROSS		1

/* struct pt_regs */
#define REGS_WORDS		21

/* Of each instruction in bulkhead_switches, with its return. */
#define SWITCH_SIZE		16

#endif /* _BULKHEAD_STATE_LAYOUT_H */
