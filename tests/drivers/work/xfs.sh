# A file system with a log and a buffer cache of its own, checked by xfs_repair.
. "$(dirname "$0")/common.sh"
modprobe brd rd_nr=1 rd_size=327680
modprobe -a crc32c_generic xfs
/usr/sbin/mkfs.xfs -q /dev/ram0
mount -t xfs /dev/ram0 /mnt
fill /mnt
umount /mnt
/usr/sbin/xfs_repair -n /dev/ram0 >/dev/null 2>&1
mount -t xfs /dev/ram0 /mnt
check /mnt
umount /mnt
rmmod xfs
