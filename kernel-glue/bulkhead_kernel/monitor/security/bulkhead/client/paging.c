// SPDX-License-Identifier: GPL-2.0
/*
 * The core's side of page tables: it asks the monitor for changes, and pools the tables it frees.
 *
 * Fork, exit, munmap(), mprotect(), mremap() and fault-around send their changes in batches. A
 * pooled table keeps its key and level, so using it again needs no shootdown.
 */

#include <linux/bulkhead_tables.h>
#include <linux/memcontrol.h>
#include <linux/sched.h>
#include <asm/pgalloc.h>
#include <asm/sections.h>

#include "entry/services.h"
#include "linux/port.h"
#include "memory/tables.h"

/* Of each level. Making a table costs a shootdown, and so does releasing one. */
#define POOLED_TABLES	256

struct batch {
	/* The task that may add to it, with preemption off. */
	struct task_struct *task;
	/* The address and the place of the table that was last added to, or else 0. */
	unsigned long table;
	phys_addr_t place;
	struct bulkhead_change *next, changes[BULKHEAD_BATCH];
};

static DEFINE_PER_CPU(struct batch, batches);

static struct {
	/* Chained by their `private`. They are empty, and still the monitor's. */
	struct page *first;
	u32 count;
} pools[BULKHEAD_LEVEL_MASK + 1];
static DEFINE_RAW_SPINLOCK(pools_lock);

static void __noreturn change_denied(void)
{
	raw_local_irq_disable();
	/* A module's rights do not allow printing. */
	if (!this_cpu_read(bulkhead_running))
		pr_alert("bulkhead: denied a change of a page table; see `bulkheadctl log`\n");
	bulkhead_oops();
}

static __always_inline u64 submit(const struct bulkhead_change *changes, u32 count)
{
	struct bulkhead_answer answer = bulkhead_ask(BULKHEAD_CHANGE_ENTRIES, changes, count);

	if (answer.error)
		change_denied();
	return answer.value;
}

static u64 commit(struct batch *batch)
{
	u32 count = batch->next - batch->changes;

	batch->next = batch->changes;
	return count ? submit(batch->changes, count) : 0;
}

/* Until the end, changes of a process's tables may wait. They must not be read back meanwhile. */
void bulkhead_begin_batch(void)
{
	/* With this, Linux does read them back. */
	if (IS_ENABLED(CONFIG_PAGE_TABLE_CHECK))
		return;
	if (!bulkhead_root.active || !in_task() || this_cpu_read(batches.task) == current)
		return;
	preempt_disable();
	this_cpu_write(batches.next, this_cpu_ptr(&batches)->changes);
	this_cpu_write(batches.task, current);
}

void bulkhead_end_batch(void)
{
	if (this_cpu_read(batches.task) != current || !in_task())
		return;
	this_cpu_write(batches.task, NULL);
	this_cpu_write(batches.table, 0);
	commit(this_cpu_ptr(&batches));
	preempt_enable();
}

/* Returns -1 for an entry on a stack. */
static __always_inline phys_addr_t place_of(const void *entry)
{
	unsigned long address = (unsigned long)entry;

	if (address >= (unsigned long)_text && address < (unsigned long)_end)
		return __pa_symbol(address);
	return address >= PAGE_OFFSET && address < VMALLOC_START ? address - PAGE_OFFSET : -1;
}

/* Says whether the CPU could yet make an entry dirty, which whoever takes it out has to know. */
static bool may_get_dirty(u64 entry)
{
	return (entry & (_PAGE_PRESENT | _PAGE_RW | _PAGE_DIRTY)) == (_PAGE_PRESENT | _PAGE_RW);
}

static __always_inline u64 defer(const u64 *entry, u64 keep, u64 set, bool wants_old)
{
	struct bulkhead_change *next = raw_cpu_read(batches.next);
	struct batch *batch = raw_cpu_ptr(&batches);
	u64 old = wants_old ? READ_ONCE(*entry) : 0;

	*next++ = (struct bulkhead_change){ batch->place + offset_in_page(entry), keep, set };
	batch->next = next;
	if (next == batch->changes + BULKHEAD_BATCH || may_get_dirty(old))
		return commit(batch);
	return old;
}

/* It has been no table, but a policy may have been loaded since. */
static noinline bool change_directly(u64 *entry, u64 keep, u64 set, u64 *old)
{
	unsigned long flags;
	bool is_table;

	raw_local_irq_save(flags);
	is_table = bulkhead_kind_of(PHYS_PFN(place_of(entry))) > BULKHEAD_GUARDED;
	*old = READ_ONCE(*entry);
	while (!is_table && !try_cmpxchg(entry, old, bulkhead_changed(*old, keep, set)))
		;
	raw_local_irq_restore(flags);
	return !is_table;
}

static noinline u64 change_slowly(u64 *entry, u64 keep, u64 set, bool wants_old)
{
	const struct bulkhead_change asked = { place_of(entry), keep, set };
	u32 kind = bulkhead_kind_of(PHYS_PFN(asked.place));
	u64 old;

	if (kind <= BULKHEAD_GUARDED && change_directly(entry, keep, set, &old))
		return old;
	if (this_cpu_read(batches.task) != current || !in_task() || kind >= BULKHEAD_KERNEL_TABLE)
		return submit(&asked, 1);
	this_cpu_write(batches.table, (unsigned long)entry & PAGE_MASK);
	this_cpu_write(batches.place, asked.place & PAGE_MASK);
	return defer(entry, keep, set, wants_old);
}

/* No interrupt changes a process's table, so only a batch's own task can find its table here. */
static __always_inline u64 change(u64 *entry, u64 keep, u64 set, bool wants_old)
{
	if (this_cpu_read(batches.table) == ((unsigned long)entry & PAGE_MASK))
		return defer(entry, keep, set, wants_old);
	return change_slowly(entry, keep, set, wants_old);
}

void bulkhead_write_entry(void *entry, u64 value)
{
	change(entry, 0, value, false);
}
EXPORT_SYMBOL(bulkhead_write_entry);

u64 bulkhead_swap_entry(void *entry, u64 value)
{
	return change(entry, 0, value, true);
}
EXPORT_SYMBOL(bulkhead_swap_entry);

void bulkhead_protect_entry(void *entry)
{
	change(entry, ~_PAGE_RW, 0, false);
}
EXPORT_SYMBOL(bulkhead_protect_entry);

bool bulkhead_age_entry(void *entry)
{
	return change(entry, ~_PAGE_ACCESSED, 0, true) & _PAGE_ACCESSED;
}

bool bulkhead_is_table(const void *table)
{
	return bulkhead_kind_of(PHYS_PFN(__pa(table))) > BULKHEAD_GUARDED;
}

void bulkhead_add_root(pgd_t *root)
{
	if (bulkhead_root.active && !bulkhead_is_table(root) &&
	    bulkhead_service_for(BULKHEAD_ADOPT_ROOT, PHYS_PFN(__pa(root))))
		change_denied();
}

void bulkhead_write_cr3(unsigned long value)
{
	unsigned long flags;

	raw_local_irq_save(flags);
	if (!bulkhead_root.active)
		native_write_cr3(value);
	else if (bulkhead_service_for(BULKHEAD_LOAD_ROOT, value))
		change_denied();
	raw_local_irq_restore(flags);
}

static bool is_reusable(unsigned long frame)
{
	const struct bulkhead_page *page = bulkhead_page(frame);
	u32 level = page->kind & BULKHEAD_LEVEL_MASK;

	return page->kind - level == BULKHEAD_USER_TABLE && !page->nr_used &&
	       !atomic_read(&page->links) && READ_ONCE(pools[level].count) < POOLED_TABLES;
}

/* Returns true if a page that is being freed stays the monitor's. Then its caller must not touch it. */
bool bulkhead_keep_table(struct page *page)
{
	u32 kind = bulkhead_kind_of(page_to_pfn(page)), level = kind & BULKHEAD_LEVEL_MASK;
	unsigned long flags;

	if (kind <= BULKHEAD_GUARDED)
		return false;
	if (!is_reusable(page_to_pfn(page)))
		return WARN_ON_ONCE(bulkhead_service_for(BULKHEAD_RELEASE_TABLE, page_to_pfn(page)));
	raw_spin_lock_irqsave(&pools_lock, flags);
	set_page_private(page, (unsigned long)pools[level].first);
	pools[level].first = page;
	pools[level].count++;
	raw_spin_unlock_irqrestore(&pools_lock, flags);
	return true;
}

static struct page *take(unsigned int level)
{
	/* A root may come with a second page, which stays with it in the pool. */
	unsigned int order = level == bulkhead_top_level() ? PGD_ALLOCATION_ORDER : 0;
	unsigned long flags;
	struct page *page;

	raw_spin_lock_irqsave(&pools_lock, flags);
	page = pools[level].first;
	if (page) {
		pools[level].first = (struct page *)page_private(page);
		pools[level].count--;
	}
	raw_spin_unlock_irqrestore(&pools_lock, flags);
	if (!page)
		return NULL;
	set_page_private(page, 0);
	set_page_count(page, 1);
	if (!memcg_kmem_charge_page(page, GFP_PGTABLE_USER, order) &&
	    bulkhead_construct_table(page, level))
		return page;
	__free_pages(page, order);
	return NULL;
}

struct page *bulkhead_alloc_ptes(void)
{
	return take(1);
}

void *bulkhead_alloc_table(struct mm_struct *mm, unsigned int level)
{
	struct page *page = mm == &init_mm ? NULL : take(level);

	return page ? page_address(page) : NULL;
}

pgd_t *bulkhead_alloc_root(void)
{
	return bulkhead_alloc_table(NULL, bulkhead_top_level());
}
