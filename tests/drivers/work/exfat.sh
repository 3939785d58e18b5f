# A file system, checked by its own fsck.
. "$(dirname "$0")/common.sh"
modprobe brd rd_nr=1 rd_size=16384
modprobe exfat
/usr/sbin/mkfs.exfat /dev/ram0 >/dev/null
mount -t exfat /dev/ram0 /mnt
fill /mnt
umount /mnt
/usr/sbin/fsck.exfat -n /dev/ram0 >/dev/null
mount -t exfat /dev/ram0 /mnt
check /mnt
umount /mnt
rmmod exfat
