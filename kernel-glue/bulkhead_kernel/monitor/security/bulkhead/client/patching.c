// SPDX-License-Identifier: GPL-2.0
/*
 * The core's side of changing code. A static call's target is known only at run time, so one whose
 * displacement would hold privileged bytes goes by way of a stub.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_text.h>
#include <linux/minmax.h>
#include <linux/uaccess.h>
#include <asm/text-patching.h>

#include "client/patching.h"
#include "entry/services.h"
#include "linux/port.h"
#include "memory/code.h"
#include "memory/patches.h"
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

/* With @fills, @bytes leads to one for all. Returns false if the code is not the monitor's yet. */
bool bulkhead_poke(void *address, const void *bytes, size_t size, bool fills)
{
	u8 filling[BULKHEAD_LONGEST_PATCH];
	struct bulkhead_patch patch;
	size_t done;

	if (!bulkhead_hides_code())
		return false;
	if (fills)
		memset(filling, *(const u8 *)bytes, sizeof(filling));
	for (done = 0; done < size; done += patch.size) {
		patch = (struct bulkhead_patch){
			(unsigned long)address + done, fills ? filling : bytes + done,
			min(size - done, sizeof(filling))
		};
		/* With one CPU, Linux takes the lock prefixes out of a module that is still writable. */
		if (bulkhead_key_at(patch.address) == BULKHEAD_KEY_CORE) {
			memcpy(address + done, patch.bytes, patch.size);
		} else if (bulkhead_service(BULKHEAD_PATCH_CODE, &patch)) {
			pr_alert("denied a change of the code at %pS\n", address + done);
			bulkhead_oops();
		}
	}
	return true;
}

/* As copy_from_kernel_nofault(). An NMI may have interrupted the monitor, and so cannot ask it. */
int bulkhead_read_code(void *to, const void *code, size_t size)
{
	unsigned long address = (unsigned long)code, word = 0;
	size_t i;

	if (!bulkhead_hides_code() || bulkhead_key_at(address) != BULKHEAD_KEY_CODE)
		return copy_from_kernel_nofault(to, code, size);
	if (in_nmi() || bulkhead_is_monitor())
		return -EFAULT;
	for (i = 0; i < size; i++, address++) {
		if (!i || IS_ALIGNED(address, sizeof(word)))
			word = bulkhead_service_for(BULKHEAD_READ_CODE, address);
		((u8 *)to)[i] = word >> address % sizeof(word) * BITS_PER_BYTE;
	}
	return 0;
}

/* It holds before any policy too, since the code may outlast the loading of one. */
bool bulkhead_may_generate(const void *code, size_t size)
{
	if (is_free_of_patterns(code, code + size) ||
	    (!bulkhead_hides_code() && bulkhead_why_unavailable()))
		return true;
	pr_notice_ratelimited("refused generated code with the bytes of a privileged instruction; %s\n",
			      "BPF is interpreted instead where it can be");
	return false;
}

/* A module's code has been sealed already. */
int bulkhead_seal_generated(unsigned long start, size_t size)
{
	if (bulkhead_key_at(start) == BULKHEAD_KEY_CODE)
		return 0;
	return bulkhead_ask(BULKHEAD_ADMIT_GENERATED, (void *)start, size).error;
}

bool bulkhead_hides_code(void)
{
	return READ_ONCE(bulkhead_root.active);
}
