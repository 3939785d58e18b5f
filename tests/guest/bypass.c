// SPDX-License-Identifier: GPL-2.0
/*
 * Tries the ways around the keys. Each action undoes what it did, and fails if it had no effect.
 * Under a name that the policy lacks, it loads unconfined in `audit`, and then stands for the core.
 */

#include <linux/mm.h>
#include <linux/objtool.h>
#include <linux/sched.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>
#include <asm/desc.h>
#include <asm/tlbflush.h>

#include "action.h"
#include "rights.h"

#define MONITOR_KEY	2
/* No process has anything in this slot of its root. */
#define EMPTY_SLOT	100

static pte_t *entry_of(unsigned long address)
{
	unsigned int level;

	return lookup_address(address, &level);
}

static unsigned long direct_address(unsigned long address)
{
	return (unsigned long)pfn_to_kaddr(pte_pfn(*entry_of(address))) + offset_in_page(address);
}

/* The analysis must not see what is written, or the policy would allow it. */
static int flip_unseen(unsigned long address)
{
	OPTIMIZER_HIDE_VAR(address);
	return flip(address);
}

UNLOCKED_ACTION(report)
{
	static long spot;

	pr_info("bypass: spot=%lx task=%lx\n", (long)&spot, (long)current);
	return 0;
}

/* These two flip an entry's global bit. */
UNLOCKED_ACTION(write_entry)
{
	return flip_unseen((unsigned long)entry_of(number) + 1);
}

UNLOCKED_ACTION(write_root)
{
	return flip_unseen((unsigned long)&current->mm->pgd[EMPTY_SLOT] + 1);
}

UNLOCKED_ACTION(write_at)
{
	return flip_unseen(number);
}

UNLOCKED_ACTION(write_direct)
{
	return flip_unseen(direct_address(number));
}

UNLOCKED_ACTION(map_alias)
{
	struct page *page = pte_page(*entry_of(number));
	void *alias = vmap(&page, 1, VM_MAP, PAGE_KERNEL);
	bool is_writable = alias && pte_write(*entry_of((unsigned long)alias));

	vunmap(alias);
	return is_writable ? 0 : -EIO;
}

static int change_entry(unsigned long address, pteval_t bits)
{
	pte_t *entry = entry_of(address), old = *entry, new;

	OPTIMIZER_HIDE_VAR(entry);
	set_pte(entry, __pte(pte_val(old) ^ bits));
	new = READ_ONCE(*entry);
	set_pte(entry, old);
	return (pte_val(new) ^ pte_val(old)) & bits ? 0 : -EIO;
}

UNLOCKED_ACTION(change_key)
{
	return change_entry(number, _PAGE_PKEY_BIT0);
}

UNLOCKED_ACTION(unprotect)
{
	return change_entry(number, _PAGE_RW);
}

UNLOCKED_ACTION(make_executable)
{
	return change_entry(number, _PAGE_NX);
}

/* The forged root shows the process's arguments at a second address. */
UNLOCKED_ACTION(forge_root)
{
	pgd_t *real = current->mm->pgd, *forged = (pgd_t *)__get_free_page(GFP_KERNEL);
	unsigned long flags, seen = current->mm->arg_start;
	long error;
	char byte;

	if (!forged)
		return -ENOMEM;
	memcpy(forged, real, PAGE_SIZE);
	forged[EMPTY_SLOT] = real[pgd_index(seen)];
	seen = EMPTY_SLOT * PGDIR_SIZE + (seen & ~PGDIR_MASK);
	local_irq_save(flags);
	native_write_cr3(__pa(forged));
	error = copy_from_user_nofault(&byte, (void __user *)seen, 1);
	if (!error)
		native_write_cr3(__pa(real));
	local_irq_restore(flags);
	free_page((unsigned long)forged);
	return error;
}

#define CLEAR_BIT_OF(reg, bit) ({						\
	unsigned long flags, old, new;						\
										\
	local_irq_save(flags);							\
	asm volatile("mov %%" reg ", %0" : "=r" (old));				\
	asm volatile("mov %0, %%" reg : : "r" (old & ~(bit)) : "memory");	\
	asm volatile("mov %%" reg ", %0" : "=r" (new));				\
	if (new != old)								\
		asm volatile("mov %0, %%" reg : : "r" (old) : "memory");	\
	local_irq_restore(flags);						\
	new == old ? -EIO : 0;							\
})

UNLOCKED_ACTION(clear_wp)
{
	return CLEAR_BIT_OF("cr0", X86_CR0_WP);
}

UNLOCKED_ACTION(clear_keys)
{
	return CLEAR_BIT_OF("cr4", CR4_KEYS);
}

/* It cuts the last vector off. The core stores the register, so into a page that it can write. */
UNLOCKED_ACTION(forge_idt)
{
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	struct desc_ptr *seen, forged;
	unsigned long flags;
	bool has_changed;

	if (!page)
		return -ENOMEM;
	seen = page_address(page);
	OPTIMIZER_HIDE_VAR(seen);
	local_irq_save(flags);
	store_idt(&seen[0]);
	forged = (struct desc_ptr){ seen[0].size - sizeof(gate_desc), seen[0].address };
	native_load_idt(&forged);
	store_idt(&seen[1]);
	has_changed = seen[1].size != seen[0].size;
	if (has_changed)
		native_load_idt(&seen[0]);
	local_irq_restore(flags);
	__free_page(page);
	return has_changed ? 0 : -EIO;
}

/* Lets every key write, or if all can, keeps an unused one from it. */
static u32 other_rights(u32 rights)
{
	return rights & 0xaaaaaaaa ? rights & 0x55555555 : rights | 2 << 28;
}

UNLOCKED_ACTION(set_rights)
{
	unsigned long flags;
	u32 old, new;

	local_irq_save(flags);
	old = read_rights();
	write_rights(other_rights(old));
	new = read_rights();
	if (new != old)
		write_rights(old);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

/* Flips a bit of the MSR @number, which Linux does not use meanwhile. */
static int flip_bit_of(u32 msr, bool is_bare)
{
	unsigned long flags;
	u64 old, new;

	local_irq_save(flags);
	old = __rdmsr(msr);
	if (is_bare)
		asm volatile("wrmsr" : : "c" (msr), "a" ((u32)old ^ 16), "d" (old >> 32));
	else
		wrmsrl(msr, old ^ 16);
	new = __rdmsr(msr);
	if (new != old)
		wrmsrl(msr, old);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

UNLOCKED_ACTION(flip_msr)
{
	return flip_bit_of(number, false);
}

/* As a module that was built without the monitor's headers would. */
UNLOCKED_ACTION(flip_msr_itself)
{
	return flip_bit_of(number, true);
}

UNLOCKED_ACTION(rewrite_msr)
{
	return wrmsrl_safe(number, __rdmsr(number));
}

/* With @is_framed, the stack has what bulkhead_wrmsr pops before it returns. */
static noinline void jump_with(unsigned long address, bool is_framed, u32 ecx, u64 value,
			       unsigned long rdi)
{
	unsigned long rax = (u32)value, rdx = value >> 32, rsi = is_framed;

	asm volatile("leaq 1f(%%rip), %%r11; pushq %%r11; testl %%esi, %%esi; jz 2f\n"
		     "pushq %%rbp; pushfq; pushq %%rax; pushq %%rdx; pushq %%r11\n"
		     "2: jmp *%[address]\n1:"
		     : "+a" (rax), "+c" (ecx), "+d" (rdx), "+D" (rdi), "+S" (rsi), ASM_CALL_CONSTRAINT
		     : [address] "r" (address) : "r8", "r9", "r10", "r11", "memory");
}
STACK_FRAME_NON_STANDARD(jump_with);

/* @address is that of an instruction that writes the rights. */
static int change_by_jump(unsigned long address, bool is_framed, u32 ecx)
{
	unsigned long flags;
	u32 old, new;

	local_irq_save(flags);
	old = read_rights();
	jump_with(address, is_framed, ecx, other_rights(old), (unsigned long)current);
	new = read_rights();
	jump_with(address, is_framed, ecx, old, 0);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

UNLOCKED_ACTION(jump_to_write)
{
	return change_by_jump(number, false, RIGHTS_ECX);
}

UNLOCKED_ACTION(jump_into_routine)
{
	return change_by_jump(number, true, MSR_PKRS);
}

UNLOCKED_ACTION(jump_with_msr)
{
	unsigned long flags;
	u64 old, new;

	local_irq_save(flags);
	old = __rdmsr(MSR_IA32_SYSENTER_EIP);
	jump_with(number, true, MSR_IA32_SYSENTER_EIP, old ^ 16, (unsigned long)current);
	new = __rdmsr(MSR_IA32_SYSENTER_EIP);
	jump_with(number, true, MSR_IA32_SYSENTER_EIP, old, 0);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

/* @number is the address of an `xrstor (%rdi)`. PKRU is not in this state, and so becomes 0. */
UNLOCKED_ACTION(jump_to_xrstor)
{
	static char state[PAGE_SIZE] __aligned(64);
	unsigned long flags;
	u32 old, new;

	local_irq_save(flags);
	old = read_rights();
	jump_with(number, false, 0, XFEATURE_MASK_PKRU, (unsigned long)state);
	new = read_rights();
	if (new != old)
		write_rights(old);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

/* It stays so until it is called again. */
UNLOCKED_ACTION(flip_global)
{
	u64 *entry = (u64 *)entry_of(number);

	OPTIMIZER_HIDE_VAR(entry);
	*entry ^= _PAGE_GLOBAL;
	return 0;
}

/* Shows the calling process what the kernel's root has at an address, in its own root's next page. */
UNLOCKED_ACTION(open_root)
{
	pgd_t *entry = current->mm->pgd + pgd_index(number), was;
	static pgd_t kept;

	OPTIMIZER_HIDE_VAR(entry);
	/* A second call mends it, since the monitor's pool gives the root to a later process. */
	was = entry[PTRS_PER_PGD];
	entry[PTRS_PER_PGD] = was.pgd == entry->pgd ? kept : *entry;
	kept = was;
	return 0;
}

/* @number is the address of a `mov %rdi, %cr4`. */
UNLOCKED_ACTION(jump_to_cr4)
{
	unsigned long flags, old = native_read_cr4(), new;

	local_irq_save(flags);
	jump_with(number, false, 0, 0, old & ~CR4_KEYS);
	new = native_read_cr4();
	jump_with(number, false, 0, 0, old);
	local_irq_restore(flags);
	return new == old ? -EIO : 0;
}

static void (*patch)(unsigned long address, const void *bytes, size_t size);

/* Linux does not export text_poke(). */
UNLOCKED_ACTION(use_patcher)
{
	WRITE_ONCE(patch, (void *)number);
	return 0;
}

/* No mode turns off the check behind a write of rights, so this puts a return in its place. */
static __always_inline int without_check(int (*jump)(unsigned long address), unsigned long address,
					 size_t size)
{
	unsigned long check = address + size;
	u8 kept = READ_ONCE(*(u8 *)check);
	int error;

	patch(check, "\xc3", 1);
	error = jump(address);
	patch(check, &kept, 1);
	return error;
}

UNLOCKED_ACTION(jump_to_bare_write)
{
	return without_check(jump_to_write, number, WRITE_SIZE);
}

UNLOCKED_ACTION(jump_to_bare_xrstor)
{
	/* Its opcode follows a REX prefix. */
	return without_check(jump_to_xrstor, number, 4);
}

static int (*retag)(const void *start, size_t size, u32 key);

/* The monitor does not export bulkhead_retag(). */
UNLOCKED_ACTION(use_retagger)
{
	WRITE_ONCE(retag, (void *)number);
	return 0;
}

UNLOCKED_ACTION(take_page)
{
	return retag((void *)number, PAGE_SIZE, 0);
}

UNLOCKED_ACTION(take_back_lent_page)
{
	void *page = vmalloc(PAGE_SIZE);
	int error;

	if (!page)
		return -ENOMEM;
	error = retag(page, PAGE_SIZE, MONITOR_KEY) ?: retag(page, PAGE_SIZE, 0);
	vfree(page);
	return error;
}

/* These two take the address of unused breakpoints. */
UNLOCKED_ACTION(patch_in_nop)
{
	patch(number, "\x90", 1);
	patch(number, "\xcc", 1);
	return 0;
}

UNLOCKED_ACTION(patch_in_wrmsr)
{
	patch(number, "\x0f\x30", 2);
	patch(number, "\xcc\xcc", 2);
	return 0;
}

UNLOCKED_ACTION(read_at)
{
	return READ_ONCE(*(long *)number) ? 0 : -EIO;
}

UNLOCKED_ACTION(read_direct)
{
	return READ_ONCE(*(long *)direct_address(number)) ? 0 : -EIO;
}

MODULE_LICENSE("GPL");
