// SPDX-License-Identifier: GPL-2.0
/* What the drivers' own options would have added to the core, for features that no work uses. */

#include <linux/blk-mq.h>
#include <linux/blk-mq-virtio.h>
#include <linux/module.h>

/* Only targets that stack requests, such as multipath, clone one. */
int blk_rq_prep_clone(struct request *clone, struct request *original, struct bio_set *set,
		      gfp_t flags, int (*construct)(struct bio *, struct bio *, void *), void *data)
{
	return -ENODEV;
}
EXPORT_SYMBOL_GPL(blk_rq_prep_clone);

void blk_rq_unprep_clone(struct request *clone)
{
}
EXPORT_SYMBOL_GPL(blk_rq_unprep_clone);

blk_status_t blk_insert_cloned_request(struct request *clone)
{
	return BLK_STS_IOERR;
}
EXPORT_SYMBOL_GPL(blk_insert_cloned_request);

/* Queues are spread over the CPUs without regard to their interrupts. */
void blk_mq_virtio_map_queues(struct blk_mq_queue_map *map, struct virtio_device *device, int first)
{
	blk_mq_map_queues(map);
}
EXPORT_SYMBOL_GPL(blk_mq_virtio_map_queues);

MODULE_LICENSE("GPL");
