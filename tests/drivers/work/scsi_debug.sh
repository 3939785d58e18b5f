# SCSI's middle layer, its disk driver and a simulated adapter.
. "$(dirname "$0")/common.sh"
modprobe sd_mod
modprobe scsi_debug dev_size_mb=8
use_disk /dev/sda
grep scsi_debug /sys/block/sda/device/model >/dev/null
rmmod scsi_debug
