# A disk on PCI, with its queues in DMA memory.
. "$(dirname "$0")/common.sh"
modprobe nvme
use_disk /dev/nvme0n1
grep QEMU /sys/class/nvme/nvme0/model >/dev/null
rmmod nvme
