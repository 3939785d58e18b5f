# A disk on a virtio ring.
. "$(dirname "$0")/common.sh"
modprobe -a virtio_pci virtio_blk
use_disk /dev/vda
cat /sys/block/vda/serial >/dev/null
rmmod virtio_blk
