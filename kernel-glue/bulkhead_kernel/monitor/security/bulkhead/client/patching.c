// SPDX-License-Identifier: GPL-2.0
/*
 * The core's side of changing code. A static call's target is known only at run time, so one whose
 * displacement would hold privileged bytes goes by way of a stub.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_text.h>
#include <linux/uaccess.h>
#include <asm/text-patching.h>
#include <asm/unaligned.h>

#include "client/patching.h"
#include "entry/services.h"
#include "memory/code.h"
#include "memory/patterns.h"
#include "state/keys.h"

/* Whether the 32-bit displacement after @opcode may lead to @target. */
bool bulkhead_branch_is_clean(const u8 *opcode, const void *target)
{
	const u8 *next = opcode + JMP32_INSN_SIZE;
	u8 bytes[4 + LONGEST_PATTERN] = {};
	int at;

	put_unaligned_le32((const u8 *)target - next, bytes);
	/* Only a pattern that starts in the displacement needs what follows, which may be unmapped. */
	for (at = 0; at < LONGEST_PATTERN && (memchr(bytes, 0x0f, 4) || memchr(bytes, 0xc4, 4)); at++)
		copy_from_kernel_nofault(bytes + 4 + at, next + at, 1);
	for (at = 0; at < 4; at++)
		if (is_privileged(bytes, bytes + at, bytes + sizeof(bytes)))
			return false;
	return true;
}

/* Returns where a branch should go to reach @target, which may be NULL for none. */
void *__ref bulkhead_route_branch(const u8 *opcode, void *target)
{
	u8 jump[JMP32_INSN_SIZE], *stub;
	int index;

	if (!target || bulkhead_branch_is_clean(opcode, target))
		return target;
	for (index = 0; index < BULKHEAD_BRANCH_STUBS; index++) {
		stub = bulkhead_branch_stubs[index];
		if (!bulkhead_branch_is_clean(opcode, stub) || !bulkhead_branch_is_clean(stub, target))
			continue;
		__text_gen_insn(jump, JMP32_INSN_OPCODE, stub, target, sizeof(jump));
		if (stub[0] == INT3_INSN_OPCODE && system_state == SYSTEM_BOOTING)
			text_poke_early(stub, jump, sizeof(jump));
		else if (stub[0] == INT3_INSN_OPCODE)
			text_poke(stub, jump, sizeof(jump));
		if (!memcmp(stub, jump, sizeof(jump)))
			return stub;
	}
	/* No policy will load, or else the monitor refuses this change. */
	pr_warn("no stub is left for the static call at %pS\n", opcode);
	return target;
}

/* Returns false if the code is not the monitor's yet. */
bool bulkhead_poke(void *address, const void *bytes, size_t size)
{
	struct bulkhead_patch patch = { (unsigned long)address, bytes, size };

	if (!bulkhead_hides_code())
		return false;
	/* With one CPU, Linux takes the lock prefixes out of a module that is still writable. */
	if (bulkhead_key_at(patch.address) == BULKHEAD_KEY_CORE) {
		memcpy(address, bytes, size);
	} else if (bulkhead_service(BULKHEAD_PATCH_CODE, &patch)) {
		pr_alert("denied a change of the code at %pS\n", address);
		bulkhead_oops();
	}
	return true;
}

bool bulkhead_hides_code(void)
{
	return READ_ONCE(bulkhead_root.active);
}
