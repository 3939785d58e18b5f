# Runs in the guest: exFAT on an encrypted RAM disk, each driver in its own compartment.
set -eu -o pipefail
export DM_DISABLE_UDEV=1
modprobe brd rd_nr=1 rd_size=4096
modprobe -a aes_generic ecb xts dm_crypt exfat
key=$(head -c 32 /dev/urandom | xxd -p -c 32)
/usr/sbin/dmsetup create secret --table "0 8192 crypt aes-xts-plain64 $key 0 /dev/ram0 0"
/usr/sbin/mkfs.exfat /dev/dm-0 >/dev/null
mkdir -p /mnt
mount -t exfat /dev/dm-0 /mnt
seq 10000 >/mnt/numbers
umount /mnt
/usr/sbin/fsck.exfat -n /dev/dm-0 | tail -n 1
mount -t exfat /dev/dm-0 /mnt
seq 10000 | cmp - /mnt/numbers
umount /mnt
test -z "$(bulkheadctl log | tee /dev/stderr)"
echo 'a file went through exfat, dm_crypt, xts and brd and came back whole, with nothing denied'
