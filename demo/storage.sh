# Runs in the guest: a file system and an encrypted disk, each driver in its own compartment.
set -eu -o pipefail
modprobe brd rd_nr=2 rd_size=8192
modprobe -a exfat aes_generic ecb xts dm_crypt

/usr/sbin/mkfs.exfat /dev/ram0 >/dev/null
mkdir -p /mnt
mount -t exfat /dev/ram0 /mnt
seq 10000 >/mnt/numbers
umount /mnt
/usr/sbin/fsck.exfat -n /dev/ram0 | tail -n 1
mount -t exfat /dev/ram0 /mnt
seq 10000 | cmp - /mnt/numbers
echo 'a file went through exfat and brd, and came back whole'

table="0 64 crypt aes-xts-plain64 $(head -c 32 /dev/urandom | xxd -p -c 32) 0 /dev/ram1 0"
DM_DISABLE_UDEV=1 /usr/sbin/dmsetup create secret --noudevsync --table "$table"
head -c 8192 /mnt/numbers | tee /tmp/plain | dd of=/dev/dm-0 bs=8192 conv=fsync status=none
echo 3 >/proc/sys/vm/drop_caches
head -c 8192 /dev/dm-0 | cmp - /tmp/plain
if head -c 8192 /dev/ram1 | cmp -s - /tmp/plain; then exit 1; fi
echo 'so did blocks through dm_crypt, xts and aes_generic, and the disk holds no plain text'

test -z "$(bulkheadctl log | tee /dev/stderr)"
echo 'nothing was denied'
