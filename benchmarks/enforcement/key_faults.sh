# Runs in a guest. For each operation of a driver, prints the key faults, the repeats and a name.
set -eu -o pipefail

faults() {
	bulkheadctl stats | sed -n '/"kind": "compartment"/s/.*"faults": \([0-9]*\).*/\1/p' |
		awk '{ sum += $1 } END { print sum; exit !NR }'
}
# operation NAME REPEATS COMMAND...
operation() {
	name=$1 repeats=$2 before=$(faults)
	shift 2
	"$@" >/dev/null
	after=$(faults)
	echo $((after - before)) "$repeats" "$name"
}

put() { /usr/bin/dd if="$2" of="$1" bs=4096 oflag=direct conv=fsync status=none; }
get() { /usr/bin/dd if="$1" bs=4096 count=32 iflag=direct status=none | cmp - "$2"; }
# blocks NAME DEVICE DATA
blocks() {
	operation "$1, write 4 KiB" 32 put "$2" "$3"
	operation "$1, read 4 KiB" 32 get "$2" "$3"
}
create() {
	for n in $(seq 10); do dd if=data of="/mnt/$n" bs=65536 count=1 conv=fsync status=none; done
}

cd /tmp
seq 100000 199999 >numbers
head -c 131072 numbers >data
head -c 131072 /dev/zero >zeroes
modprobe brd rd_nr=2 rd_size=16384
modprobe -a loop squashfs exfat aes_generic ecb xts dm_crypt iptable_filter xt_limit \
	virtio_pci virtio_blk

for method in gzip xz; do
	/usr/bin/mksquashfs data $method -comp $method -no-xattrs -processors 1 -mem 64M >/dev/null
	mount -t squashfs -o loop,ro $method /mnt
	operation "squashfs with $method, read 4 KiB" 32 cmp /mnt/data data
	umount /mnt
done

/usr/sbin/mkfs.exfat /dev/ram0 >/dev/null
mount -t exfat /dev/ram0 /mnt
operation 'exfat, create, write 64 KiB and fsync' 10 create
umount /mnt

key=00112233445566778899aabbccddeeff
DM_DISABLE_UDEV=1 /usr/sbin/dmsetup create hidden \
	--table "0 4096 crypt aes-xts-plain64 $key$(echo $key | rev) 0 /dev/ram1 0"
blocks dm_crypt /dev/dm-0 data

# This disk keeps nothing, and reads as zeroes.
blocks virtio_blk /dev/vda zeroes

ip link set lo up
/usr/sbin/xtables-legacy-multi iptables -A INPUT -m limit --limit 500/s --limit-burst 500 -j ACCEPT
operation 'iptables, ping' 20 ping -q -A -c 20 -w 30 127.0.0.1
