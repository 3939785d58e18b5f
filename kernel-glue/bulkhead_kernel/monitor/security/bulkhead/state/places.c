// SPDX-License-Identifier: GPL-2.0
/* Walks up a stack by the unwinder's tables. Anyone may have written the stack. */

#include <linux/bulkhead.h>
#include <linux/uaccess.h>
#include <asm/orc_types.h>
#include <asm/unwind.h>

#include "linux/port.h"
#include "state/layout.h"
#include "state/places.h"

static unsigned long kind_at(unsigned long ip)
{
	const struct bulkhead_mark *mark = __start_bulkhead_marks;

	while (mark + 1 < __stop_bulkhead_marks && mark[1].address <= ip)
		mark++;
	return mark->kind;
}

/* objtool cannot follow the monitor's assembly, which has marks instead. */
struct orc_entry *bulkhead_gate_orc(unsigned long ip)
{
	static struct orc_entry called = {
		.sp_reg = ORC_REG_SP, .sp_offset = UNWIND_CALLED, .type = BULKHEAD_ORC_CALL
	};
	static struct orc_entry pushed = {
		.sp_reg = ORC_REG_SP, .sp_offset = UNWIND_PUSHED, .type = BULKHEAD_ORC_CALL
	};
	static struct orc_entry frame = {
		.sp_reg = ORC_REG_BP, .sp_offset = 16, .bp_reg = ORC_REG_PREV_SP, .bp_offset = -16,
		.type = BULKHEAD_ORC_CALL
	};
	unsigned long kind = kind_at(ip);

	return kind == UNWIND_CALLED ? &called : kind == UNWIND_PUSHED ? &pushed : &frame;
}

static bool fetch(unsigned long *word, unsigned long address)
{
	return !copy_from_kernel_nofault(word, (void *)address, sizeof(*word));
}

static bool find_frame(const struct orc_entry *orc, const struct bulkhead_place *place,
		       unsigned long *frame)
{
	*frame = orc->sp_reg == ORC_REG_BP ? place->bp : place->sp;
	/* The code has gone onto an interrupt's stack. */
	if (orc->sp_reg == ORC_REG_SP_INDIRECT && !fetch(frame, *frame))
		return false;
	*frame += orc->sp_offset;
	return orc->sp_reg == ORC_REG_SP || orc->sp_reg == ORC_REG_BP ||
	       orc->sp_reg == ORC_REG_SP_INDIRECT;
}

/* Sets @ip from the word below @sp. A tracer may have put its own address there. */
bool bulkhead_take_return(struct bulkhead_place *place)
{
	unsigned long *word = (unsigned long *)place->sp - 1;
	struct unwind_state state = { .task = place->task ?: current };

	if (!fetch(&place->ip, (unsigned long)word))
		return false;
	place->ip = unwind_recover_ret_addr(&state, place->ip, word);
	return true;
}

/* Moves to the caller, or to the code that was interrupted. It ends at a gate to another party. */
bool bulkhead_step_up(struct bulkhead_place *place)
{
	const struct orc_entry *orc = bulkhead_find_orc(place->ip - 1);
	struct pt_regs regs;
	unsigned long frame;

	if (!orc || !find_frame(orc, place, &frame) ||
	    (bulkhead_is_gate(place->ip - 1) && kind_at(place->ip - 1) == UNWIND_ACROSS))
		return false;
	if (orc->type == BULKHEAD_ORC_REGS) {
		if (copy_from_kernel_nofault(&regs, (void *)frame, sizeof(regs)) || user_mode(&regs))
			return false;
		*place = (struct bulkhead_place){ regs.ip + 1, regs.sp, regs.bp, place->task };
		return true;
	}
	place->sp = frame;
	if (orc->bp_reg != ORC_REG_UNDEFINED &&
	    !fetch(&place->bp, (orc->bp_reg == ORC_REG_BP ? place->bp : frame) + orc->bp_offset))
		return false;
	return orc->type == BULKHEAD_ORC_CALL && bulkhead_take_return(place);
}
