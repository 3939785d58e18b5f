# A SATA disk, behind registers that the core maps for the driver.
. "$(dirname "$0")/common.sh"
modprobe sd_mod
modprobe ahci
use_disk /dev/sda
grep QEMU /sys/block/sda/device/model >/dev/null
rmmod ahci
