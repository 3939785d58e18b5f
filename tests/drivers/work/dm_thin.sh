# A thin volume, and a snapshot that keeps its data when the volume is overwritten.
. "$(dirname "$0")/common.sh"
modprobe brd rd_nr=2 rd_size=8192
modprobe -a crc32c_generic dm_thin_pool
dmsetup create pool --table "0 16384 thin-pool /dev/ram0 /dev/ram1 128 0"
dmsetup message pool 0 create_thin 0
dmsetup create volume --table "0 8192 thin /dev/dm-0 0"
use_disk /dev/dm-1
dmsetup suspend volume
dmsetup message pool 0 create_snap 1 0
dmsetup resume volume
dmsetup create snapshot --table "0 8192 thin /dev/dm-0 1"
dd if=/dev/zero of=/dev/dm-1 bs=4096 count=5 conv=fsync status=none
dd if=/dev/dm-2 bs=32768 count=3 status=none | cmp - $NOISE
for name in snapshot volume pool; do dmsetup remove $name; done
rmmod dm_thin_pool
