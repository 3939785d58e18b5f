// SPDX-License-Identifier: GPL-2.0
/*
 * Loads a module where its relocations make no stray privileged instruction bytes. Its text is
 * searched after it is relocated and patched, and before any of it runs. If there are some that
 * cannot be repaired, the load is undone and tried again elsewhere, with gaps between the sections.
 */

#define pr_fmt(format) "bulkhead: " format

#include <linux/bulkhead_text.h>
#include <linux/jump_label.h>
#include <linux/module.h>
#include <linux/moduleloader.h>
#include <linux/random.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <uapi/linux/module.h>
#include <asm/insn.h>
#include <asm/text-patching.h>

#include "../../../kernel/module/internal.h"
#include "client/patching.h"
#include "client/retag.h"
#include "client/traps.h"
#include "linux/port.h"
#include "memory/patches.h"
#include "memory/patterns.h"
#include "setup/strays.h"

#define MOST_ATTEMPTS	256
#define FIRST_GAP	256
#define MOST_DOUBLINGS	8
/* Over this range, the third byte of a displacement takes every value. */
#define MOST_OFFSET	SZ_16M
#define MOV_SIZE	7

struct attempt {
	/* In @attempts, under @attempts_lock. The rest belongs to @task. */
	struct list_head node;
	struct task_struct *task;
	unsigned int number;
	bool failed;
};

static LIST_HEAD(attempts);
static DEFINE_SPINLOCK(attempts_lock);

static struct attempt *current_attempt(void)
{
	struct attempt *attempt, *found = NULL;

	spin_lock(&attempts_lock);
	list_for_each_entry(attempt, &attempts, node)
		if (attempt->task == current && !found)
			found = attempt;
	spin_unlock(&attempts_lock);
	return found;
}

unsigned long bulkhead_module_offset(void)
{
	const struct attempt *attempt = current_attempt();

	return attempt && attempt->number > 1 ? bulkhead_random_below(MOST_OFFSET) & PAGE_MASK : 0;
}

/* The gaps grow, since a large module may need much room for stubs. */
unsigned int arch_mod_section_prepend(struct module *mod, unsigned int section)
{
	const struct attempt *attempt = current_attempt();

	if (!attempt || !attempt->number)
		return 0;
	return bulkhead_random_below(FIRST_GAP << min_t(int, attempt->number / 2, MOST_DOUBLINGS));
}

/* Returns the last symbol of a section that is not past @at. */
static const u8 *symbol_before(const Elf64_Ehdr *header, const Elf64_Shdr *sections,
			       const Elf64_Shdr *code, const u8 *at)
{
	unsigned long best = code->sh_addr;
	const Elf64_Sym *symbol, *end;
	const Elf64_Shdr *table;

	for (table = sections; table < sections + header->e_shnum; table++) {
		if (table->sh_type != SHT_SYMTAB)
			continue;
		symbol = (void *)table->sh_addr;
		for (end = symbol + table->sh_size / sizeof(*symbol); symbol < end; symbol++)
			if (symbol->st_value > best && symbol->st_value <= (unsigned long)at)
				best = symbol->st_value;
	}
	return (const u8 *)best;
}

/*
 * No gap changes the address of another module's symbol. `mov $address, %reg` is nearly always what
 * holds it, and `lea address(%rip), %reg` is as long, and leaves the flags alone too.
 */
static bool make_relative(u8 *code)
{
	long distance;

	if ((code[0] & 0xfe) != 0x48 || code[1] != 0xc7 || (code[2] & 0xf8) != 0xc0)
		return false;
	distance = (s32)get_unaligned_le32(code + 3) - (long)(code + MOV_SIZE);
	if (distance != (s32)distance)
		return false;
	code[0] = 0x48 | (code[0] & 1) << 2;
	code[1] = 0x8d;
	code[2] = 0x05 | (code[2] & 7) << 3;
	put_unaligned_le32(distance, code + 3);
	return true;
}

static bool is_clean(struct bulkhead_span span)
{
	return is_free_of_patterns((u8 *)span.start, (u8 *)span.start + span.size);
}

static bool is_code(const Elf64_Shdr *section)
{
	return section->sh_flags & SHF_ALLOC && section->sh_flags & SHF_EXECINSTR &&
	       section->sh_type != SHT_NOBITS;
}

/* Returns the end of the section that a stub would touch, or else the stub's own place. */
static u8 *skip_code(const Elf64_Ehdr *header, const Elf64_Shdr *sections, u8 *stub)
{
	const Elf64_Shdr *code;

	for (code = sections; code < sections + header->e_shnum; code++) {
		u8 *end = (u8 *)code->sh_addr + code->sh_size + LONGEST_PATTERN;

		if (is_code(code) && stub + BULKHEAD_STUB_SIZE > (u8 *)code->sh_addr && stub < end)
			return PTR_ALIGN(end, BULKHEAD_STUB_SIZE);
	}
	return stub;
}

/* Sends a call or a jump by way of another jump, in the unused bytes between the code's sections. */
static bool make_indirect(const Elf64_Ehdr *header, const Elf64_Shdr *sections,
			  struct bulkhead_span text, u8 *instruction)
{
	u8 *opcode, *target, *stub, *next, jump[BULKHEAD_STUB_SIZE];
	struct insn insn;

	if (insn_decode_kernel(&insn, instruction) || insn.immediate.nbytes != sizeof(s32))
		return false;
	opcode = instruction + insn.length - JMP32_INSN_SIZE;
	if (insn.opcode.bytes[0] == 0x0f ? (*opcode & 0xf0) != 0x80 : (insn.opcode.bytes[0] & ~1) != 0xe8)
		return false;
	target = instruction + insn.length + insn.immediate.value;
	for (stub = (u8 *)text.start; bulkhead_spans(text, (unsigned long)stub); stub = next) {
		next = skip_code(header, sections, stub);
		if (next != stub)
			continue;
		next += sizeof(jump);
		memset(jump, INT3_INSN_OPCODE, sizeof(jump));
		__text_gen_insn(jump, JMP32_INSN_OPCODE, stub, target, JMP32_INSN_SIZE);
		if ((*stub && memcmp(stub, jump, sizeof(jump))) || !bulkhead_branch_is_clean(opcode, stub) ||
		    !is_clean((struct bulkhead_span){ (unsigned long)jump, sizeof(jump) }))
			continue;
		memcpy(stub, jump, sizeof(jump));
		put_unaligned_le32(stub - (opcode + JMP32_INSN_SIZE), opcode + 1);
		return true;
	}
	return false;
}

static struct bulkhead_span text_of(const struct module *mod, bool is_init)
{
	return (struct bulkhead_span){
		bulkhead_part_of(mod, is_init, 0).start, bulkhead_text_size(mod, is_init)
	};
}

/* Returns -EAGAIN if another place may do. */
static int check_section(struct module *mod, const Elf64_Ehdr *header, const Elf64_Shdr *sections,
			 const Elf64_Shdr *code)
{
	const u8 *start = (u8 *)code->sh_addr, *end = start + code->sh_size, *at, *instruction;
	const u8 *file = (u8 *)header + code->sh_offset;
	struct bulkhead_span text = text_of(mod, within_module_init(code->sh_addr, mod));
	int error;

	for (at = start; at < end; at++) {
		/* A pattern may run on into the next section. */
		if (!is_privileged(start, at, (u8 *)text.start + text.size))
			continue;
		instruction = bulkhead_instruction_at(symbol_before(header, sections, code, at), at);
		if (bulkhead_is_opcode(instruction, at)) {
			error = bulkhead_plan_trap(instruction, mod);
			if (error)
				return error;
			continue;
		}
		/* The monitor will refuse it, or in `audit` log it. */
		if (is_privileged(file, file + (at - start), file + code->sh_size)) {
			pr_err("%s: has stray privileged instruction bytes; run `bulkhead rewrite` on it\n",
			       mod->name);
			continue;
		}
		if ((end - instruction < MOV_SIZE || !make_relative((u8 *)instruction)) &&
		    !make_indirect(header, sections, text, (u8 *)instruction))
			return -EAGAIN;
		/* The new bytes are searched too. The first starts no pattern. */
		at = instruction;
	}
	return 0;
}

static bool jump_labels_are_clean(struct module *mod)
{
#ifdef CONFIG_JUMP_LABEL
	struct jump_entry *entry;

	for (entry = mod->jump_entries; entry < mod->jump_entries + mod->num_jump_entries; entry++)
		if (jump_entry_size(entry) == JMP32_INSN_SIZE &&
		    !bulkhead_branch_is_clean((u8 *)jump_entry_code(entry),
					      (void *)jump_entry_target(entry)))
			return false;
#endif
	return true;
}

/* Turns the privileged instructions of a module into traps. @stubs is code that was made for it. */
int bulkhead_survey_module(const struct bulkhead_image *image, struct bulkhead_span stubs)
{
	const Elf64_Shdr *code, *sections = image->sections;
	const Elf64_Ehdr *header = image->header;
	struct attempt *attempt = current_attempt();
	struct module *mod = image->module;
	int error;

	/* The policy was loaded in the meantime. */
	if (!attempt)
		return -EBUSY;
	error = jump_labels_are_clean(mod) && is_clean(stubs) ? 0 : -EAGAIN;
	for (code = sections; code < sections + header->e_shnum && !error; code++)
		if (is_code(code))
			error = check_section(mod, header, sections, code);
	if (error == -EAGAIN && attempt->number + 1 == MOST_ATTEMPTS) {
		pr_err("%s: its relocations made stray privileged instruction bytes in each of %d places\n",
		       mod->name, MOST_ATTEMPTS);
		error = -ENOEXEC;
	}
	attempt->failed = error == -EAGAIN;
	if (!error)
		bulkhead_set_traps(mod);
	return error;
}

static int seal(struct bulkhead_span text)
{
	return bulkhead_retag((void *)text.start, text.size, BULKHEAD_KEY_CODE);
}

/* The monitor searches the code once more, and only then makes it executable. */
int bulkhead_seal_module(struct module *mod)
{
	return bulkhead_hides_code() ? seal(text_of(mod, false)) ?: seal(text_of(mod, true)) : 0;
}

/* @load changes its image and frees it, so each attempt gets a copy. @release frees the first. */
int bulkhead_place_module(struct load_info *info, const char __user *arguments, int flags,
			  int (*load)(struct load_info *, const char __user *, int),
			  void (*release)(struct load_info *, int))
{
	struct attempt *attempt;
	int error;

	if (!bulkhead_hides_code())
		return load(info, arguments, flags);
	/* It is not on the stack, since a task that dies in the module's init leaves it listed. */
	attempt = kzalloc(sizeof(*attempt), GFP_KERNEL);
	if (!attempt) {
		release(info, flags);
		return -ENOMEM;
	}
	attempt->task = current;
	spin_lock(&attempts_lock);
	list_add(&attempt->node, &attempts);
	spin_unlock(&attempts_lock);
	do {
		struct load_info copy = { .hdr = vmalloc(info->len), .len = info->len };

		attempt->failed = false;
		error = -ENOMEM;
		if (copy.hdr) {
			memcpy(copy.hdr, info->hdr, info->len);
			error = load(&copy, arguments, flags & ~MODULE_INIT_COMPRESSED_FILE);
		}
		attempt->number++;
	} while (attempt->failed && !fatal_signal_pending(current));
	spin_lock(&attempts_lock);
	list_del(&attempt->node);
	spin_unlock(&attempts_lock);
	kfree(attempt);
	release(info, flags);
	return error;
}
