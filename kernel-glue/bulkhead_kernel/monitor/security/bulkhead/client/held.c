// SPDX-License-Identifier: GPL-2.0
/*
 * Notes the locks that a call holds, in the head of its stack. All of this runs with the module's
 * rights, so nothing rests on it. The core runs it too, in lent functions, and notes nothing.
 */

#include <linux/err.h>
#include <linux/export.h>

#include "client/held.h"

static __always_inline struct bulkhead_head *own_head(void)
{
	u16 slot = raw_cpu_read(bulkhead_running);

	return slot ? bulkhead_head_of(slot) : NULL;
}

static noinline bool strike_out(struct bulkhead_head *head, unsigned long lock, bool is_owed)
{
	unsigned int i = head->nr_notes;

	while (i--)
		if (head->notes[i].lock == lock && (head->notes[i].release == BULKHEAD_OWED) == is_owed) {
			for (head->nr_notes--; i + 1 < BULKHEAD_NOTES; i++)
				head->notes[i] = head->notes[i + 1];
			return true;
		}
	return false;
}

static __always_inline void add(struct bulkhead_head *head, struct bulkhead_note note)
{
	unsigned int count = head->nr_notes;

	if (count < BULKHEAD_NOTES)
		head->notes[count] = note;
	head->nr_notes = min_t(unsigned int, count, BULKHEAD_NOTES) + 1;
}

void bulkhead_took(unsigned long lock, unsigned long result, void *release)
{
	struct bulkhead_head *head = own_head();

	/* A function that returns its lock may have found none. */
	if (!head || IS_ERR_OR_NULL((void *)lock))
		return;
	if (unlikely(head->nr_owed) && head->nr_notes <= BULKHEAD_NOTES && strike_out(head, lock, true))
		head->nr_owed--;
	else
		add(head, (struct bulkhead_note){ lock, result, release });
}
EXPORT_SYMBOL(bulkhead_took);

void bulkhead_gives(unsigned long lock, unsigned long must_be_own)
{
	struct bulkhead_head *head = own_head();
	unsigned int last;

	if (!head)
		return;
	last = head->nr_notes - 1;
	if (likely(last < BULKHEAD_NOTES && head->notes[last].lock == lock && !head->nr_owed)) {
		head->nr_notes = last;
	} else if (head->nr_notes <= BULKHEAD_NOTES && !strike_out(head, lock, false) && must_be_own &&
		   lock) {
		add(head, (struct bulkhead_note){ lock, 0, BULKHEAD_OWED });
		head->nr_owed++;
	}
}
EXPORT_SYMBOL(bulkhead_gives);

/* A call of its own. It takes the notes over, since one release may make others. */
void bulkhead_release(const struct bulkhead_head *failed)
{
	struct bulkhead_head *head = own_head();
	struct bulkhead_note note;

	memcpy(head->notes, failed->notes, sizeof(head->notes));
	head->nr_notes = failed->nr_notes;
	while (head->nr_notes && head->nr_notes <= BULKHEAD_NOTES) {
		note = head->notes[--head->nr_notes];
		if (note.release && note.release != BULKHEAD_OWED)
			note.release(note.lock, note.result);
	}
}
