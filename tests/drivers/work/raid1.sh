# A mirror that loses a disk, and is rebuilt on another.
. "$(dirname "$0")/common.sh"
mdadm() { MDADM_NO_UDEV=1 /usr/sbin/mdadm --quiet "$@"; }
modprobe brd rd_nr=3 rd_size=4096
modprobe raid1
mdadm --create /dev/md0 --run --level 1 --raid-devices 2 --assume-clean /dev/ram0 /dev/ram1
use_disk /dev/md0
mdadm /dev/md0 --fail /dev/ram0 --add /dev/ram2
await grep -qF '[UU]' /proc/mdstat
mdadm /dev/md0 --fail /dev/ram1
forget
dd if=/dev/md0 bs=32768 count=3 status=none | cmp - $NOISE
mdadm --stop /dev/md0
rmmod raid1
