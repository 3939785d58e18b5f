# Runs in the guest: CYCLES of loading, using and unloading modules, and then SECONDS of network and
# file work at once. It prints a "memory" line, in KiB, after the first rounds and after the last.
for part in common network files; do . "$(dirname "$0")/$part.sh"; done
cycles=$1 seconds=$2

use_links() {
	modprobe -a dummy veth
	$IP link add d0 up type dummy
	$IP link add v0 up type veth peer name v1
	$IP link set v1 up
	rmmod dummy veth
}

use_cards() {
	modprobe e1000
	for link in eth0 eth1; do $IP link set $link up; done
	rmmod e1000
}

use_filter() {
	modprobe -a nf_tables nft_ct
	$NFT 'table ip t { chain c { type filter hook output priority 0; ct state new counter; }; }'
	ping -c 1 127.0.0.1 >/dev/null
	$NFT flush ruleset
	until rmmod nft_ct 2>/dev/null; do sleep 0.1; done
	rmmod nf_conntrack nf_defrag_ipv4 nf_defrag_ipv6 nf_tables
}

use_disk() {
	modprobe brd rd_nr=1 rd_size=1024
	modprobe ext2
	$MKE2FS -q -t ext2 /dev/ram0
	mount -t ext2 /dev/ram0 /mnt
	cp /tmp/www/data /mnt/data
	umount /mnt
	rmmod ext2 brd
}

use_image() {
	modprobe -a loop vfat
	losetup /dev/loop0 /tmp/small.img
	mount -t vfat /dev/loop0 /mnt
	cp /tmp/www/data /mnt/data
	umount /mnt
	losetup -d /dev/loop0
	rmmod vfat fat
	until rmmod loop 2>/dev/null; do sleep 0.1; done
}

memory() {
	# What waits for a grace period, or lies in a cache, is no leak.
	sleep 2
	echo 3 >/proc/sys/vm/drop_caches
	for cache in /sys/kernel/slab/*/shrink; do [ ! -e "$cache" ] || echo 1 >"$cache"; done
	# Free pages wait in lists for each CPU too.
	awk '/^ +count:/ { waiting += 4 * $2 } /^MemFree:/ { $2 += waiting }
		/^(MemFree|SUnreclaim|VmallocUsed|Percpu):/ { line = line " " $1 $2 } END { print "memory" line }' \
		/proc/zoneinfo /proc/meminfo
}

repeat() {
	local end=$(($(date +%s) + seconds)) rounds=0
	while [ "$(date +%s)" -lt $end ]; do
		"$@"
		rounds=$((rounds + 1))
	done
	echo "rounds $1 $rounds"
}

traffic() {
	for host in '[::1]' 10.20.0.1; do fetch "$host"; done
	ping6 -c 1 -s 3000 "$(link_local v1)%v0" >/dev/null
}

storage() {
	for disk in /mnt/ext2 /mnt/vfat; do
		cp /tmp/www/data $disk/data
		sync
		echo 1 >/proc/sys/vm/drop_caches
		cmp /tmp/www/data $disk/data
	done
}

modprobe -a crc32c_generic ipv6
$IP link set lo up
truncate -s 1M /tmp/small.img
mkdosfs /tmp/small.img >/dev/null
set -- links cards filter disk image
for cycle in $(seq "$cycles"); do
	use_$1
	set -- "$2" "$3" "$4" "$5" "$1"
	if [ "$cycle" = 10 ] || [ "$cycle" = "$cycles" ]; then memory; fi
done
finished cycles

modprobe brd rd_nr=1 rd_size=8192
modprobe -a dummy veth e1000 sit nf_tables nft_ct nft_nat loop ext2 vfat
links
rules
httpd -h /tmp/www
mkdir /mnt/ext2 /mnt/vfat
$MKE2FS -q -t ext2 /dev/ram0
mount -t ext2 /dev/ram0 /mnt/ext2
losetup /dev/loop0 /tmp/small.img
mount -t vfat /dev/loop0 /mnt/vfat
repeat traffic &
first=$!
repeat traffic &
second=$!
repeat storage
wait $first
wait $second
finished soak
