// SPDX-License-Identifier: GPL-2.0
/*
 * Each CPU keeps a few slots that a module has freed, so that most of its allocations need no gate.
 * The shelves lie in the module's own heap, and it fills and empties them with its own rights.
 *
 * A shelf has up to seven slots of one size, up to a page. Protected, shared and accounted objects
 * always come from SLUB.
 */

#include "client/shelves.h"
#include "gates/supply.h"

#define SIZES		(PAGE_SHIFT - BULKHEAD_MIN_SHIFT + 1)
#define DEPTH		7

struct bulkhead_shelves {
	u8 counts[SIZES];
	void *slots[SIZES][DEPTH];
};

/* Interrupts are off. */
static struct bulkhead_shelves *own_shelves(void)
{
	return raw_cpu_read(bulkhead_supplies[raw_cpu_read(bulkhead_running) >> 16]->shelves);
}

/* Returns 0 unless a slot of the compartment's heap starts there, and fits on a shelf. */
static u32 slot_size(u32 compartment, const void *slot)
{
	unsigned long frame = PFN_DOWN((unsigned long)slot - PAGE_OFFSET);
	const struct kmem_cache *cache;
	struct slab *slab;

	if (frame >= bulkhead_root.nr_pages || bulkhead_tag_of(frame) != BULKHEAD_TAG_OF(compartment))
		return 0;
	slab = virt_to_slab(slot);
	if (!slab || bulkhead_slab_extras(slab) || slab_test_pfmemalloc(slab))
		return 0;
	cache = slab->slab_cache;
	/* SLUB's debugging makes a slot larger, and has to see each free. */
	if (!(cache_state(cache) & HAS_LABELS) || cache->size != cache->object_size ||
	    cache->flags & SLAB_DEBUG_FLAGS)
		return 0;
	return cache->size <= PAGE_SIZE && IS_ALIGNED((unsigned long)slot, cache->size) ? cache->size : 0;
}

/* Returns false, before any effect, if @function has to be called after all. */
asmlinkage bool bulkhead_shelve(void *first, void *second, const void *function)
{
	void *object = function == kmem_cache_free ? second : first;
	u32 size = slot_size(bulkhead_owner_of(this_cpu_read(bulkhead_running)), object), row;
	struct bulkhead_shelves *shelves;
	unsigned long flags;
	bool has_room;

	if (!size || !READ_ONCE(*bulkhead_label_in(object, size)))
		return ZERO_OR_NULL_PTR(object);
	row = __ffs(size) - BULKHEAD_MIN_SHIFT;
	raw_local_irq_save(flags);
	shelves = own_shelves();
	has_room = shelves && shelves->counts[row] < DEPTH;
	if (has_room) {
		if (function == kfree_sensitive || want_init_on_free())
			memset(object, 0, size);
		WRITE_ONCE(*bulkhead_label_in(object, size), NULL);
		shelves->slots[row][shelves->counts[row]++] = object;
	}
	raw_local_irq_restore(flags);
	return has_room;
}

/* A gate has left the function in %r10. */
asm(".pushsection .text\n"
	".globl bulkhead_free_quickly\n"
	".type bulkhead_free_quickly, @function\n"
	"bulkhead_free_quickly:\n"
	ASM_ENDBR
	"	pushq %rdi; pushq %rsi; pushq %r10\n"
	"	movq %r10, %rdx\n"
	"	call bulkhead_shelve\n"
	"	popq %r10; popq %rsi; popq %rdi\n"
	"	testb %al, %al\n"
	"	jz bulkhead_gate_surely\n"
	ASM_RET
	".size bulkhead_free_quickly, . - bulkhead_free_quickly\n"
	".popsection");

struct bulkhead_block bulkhead_unshelve(size_t size, gfp_t flags)
{
	struct bulkhead_block block = {};
	struct bulkhead_shelves *shelves;
	unsigned long state;
	u32 row;

	if (!size || size > PAGE_SIZE - sizeof(void *) || flags & (GFP_ZONEMASK | __GFP_ACCOUNT))
		return block;
	row = max(order_base_2(size + sizeof(void *)), BULKHEAD_MIN_SHIFT) - BULKHEAD_MIN_SHIFT;
	raw_local_irq_save(state);
	shelves = own_shelves();
	if (shelves && shelves->counts[row]) {
		block.memory = shelves->slots[row][--shelves->counts[row]];
		block.uncleared = BIT(row + BULKHEAD_MIN_SHIFT);
	}
	raw_local_irq_restore(state);
	return block;
}

/* Without them, a module only takes more gates. */
void bulkhead_provide_shelves(u32 compartment)
{
	struct bulkhead_supply __percpu *supply = bulkhead_supplies[bulkhead_party_of(compartment)];
	struct bulkhead_shelves *new;

	if (this_cpu_read(supply->shelves))
		return;
	new = bulkhead_heap_alloc(BULKHEAD_TAG_OF(compartment), sizeof(*new), __GFP_NOWARN).memory;
	if (!new)
		return;
	/* The core may write a slot that has no label. */
	memset(new->counts, 0, sizeof(new->counts));
	if (this_cpu_cmpxchg(supply->shelves, NULL, new))
		kfree(new);
}

/* The compartment's last module has gone, and may have left anything there. */
void bulkhead_clear_shelves(u32 compartment)
{
	struct bulkhead_supply __percpu *supply = bulkhead_supplies[bulkhead_party_of(compartment)];
	struct bulkhead_shelves *shelves;
	unsigned int cpu, row, i;

	for_each_possible_cpu(cpu) {
		shelves = supply ? xchg(&per_cpu_ptr(supply, cpu)->shelves, NULL) : NULL;
		for (row = 0; shelves && row < SIZES; row++)
			for (i = 0; i < min_t(u32, shelves->counts[row], DEPTH); i++)
				if (slot_size(compartment, shelves->slots[row][i]))
					kfree(shelves->slots[row][i]);
		kfree(shelves);
	}
}
