# Runs in the guest. Any step that fails ends it. It prints "load" and "section" lines that say where
# each module lay, and a "done" line after each kind of work.
set -eu -o pipefail
trap '[ $? = 0 ] || echo "failed after: $step" >&2' EXIT
step=nothing
IP=$1 NFT=$2 MKE2FS=$3
MODULES=/lib/modules/$(uname -r)

finished() {
	step=$1
	echo "done $1"
}

# Modules load one at a time and never by themselves, so that each load is on record.
load() {
	local file=$1 name section
	name=$(basename "$file" .ko | tr - _)
	shift
	if [ -d "/sys/module/$name/sections" ]; then return; fi
	for needed in $(sed -n "s|^$file:||p" "$MODULES/modules.dep"); do load "$needed"; done
	insmod "$MODULES/$file" "$@"
	echo "load $name $file"
	(cd "/sys/module/$name/sections" && grep -H . .*text*) | sed 's/^/section /; s/:/ /'
}

load_all() {
	load crypto/crc32c_generic.ko
	load drivers/block/brd.ko rd_nr=2 rd_size=8192
	load fs/pstore/pstore_blk.ko blkdev=/dev/ram1 best_effort=y
	# The thermal driver refuses QEMU's CPU.
	for file in $(cut -d: -f1 "$MODULES/modules.dep" | grep -v x86_pkg_temp); do load "$file"; done
}

unload_all() {
	for name in $(cut -d' ' -f1 /proc/modules); do rmmod "$name" 2>/dev/null || true; done
}

fetch() {
	wget -q -O - "http://$1/data" | cmp - /tmp/www/data
}

link_local() {
	"$IP" -6 -o address show dev "$1" scope link | sed 's|.*inet6 \([^/]*\)/.*|\1|'
}

# With no namespaces, only a link-local address makes traffic between two local cards use the wire.
across() {
	ping6 -c 2 -i 0.2 -s 3000 "$(link_local "$2")%$1" >/dev/null
	printf 'GET /data HTTP/1.0\r\n\r\n' | nc "$(link_local "$2")%$1" 80 | tail -c 200000 |
		cmp - /tmp/www/data
	[ "$(cat "/sys/class/net/$2/statistics/tx_bytes")" -gt 200000 ]
}

links() {
	echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
	"$IP" link add d0 type dummy
	"$IP" link add v0 type veth peer name v1
	"$IP" tunnel add six mode sit local 127.0.0.1 remote 127.0.0.1
	for link in eth0 eth1; do echo 0 >/proc/sys/net/ipv6/conf/$link/accept_dad; done
	for link in lo d0 v0 v1 six eth0 eth1; do "$IP" link set $link up; done
	"$IP" address add 10.1.0.1/24 dev eth0
	"$IP" address add 10.2.0.1/24 dev eth1
	"$IP" address add 10.3.0.1/24 dev d0
	"$IP" address add fd03::1/64 dev d0
	"$IP" address add fd06::1/64 dev six
	for link in v0 v1 eth0 eth1; do
		until [ -n "$(link_local $link)" ]; do sleep 0.2; done
	done
	"$IP" route add 10.20.0.1 dev eth0
	"$IP" route add 10.10.0.1 dev eth1
	"$IP" neighbour add 10.20.0.1 dev eth0 lladdr "$(cat /sys/class/net/eth1/address)"
	"$IP" neighbour add 10.10.0.1 dev eth1 lladdr "$(cat /sys/class/net/eth0/address)"
}

# NAT makes each card see the other as a foreign host, at 10.10.0.1 and 10.20.0.1.
rules() {
	"$NFT" -f - <<-END
		table inet filter {
			set ports { type inet_service; elements = { 80, 8080 } }
			set nets { type ipv4_addr; flags interval; elements = { 10.0.0.0/8, 127.0.0.0/8 } }
			set recent { type ipv6_addr; flags dynamic, timeout; timeout 1s; }
			set both { type ipv4_addr . inet_service; flags interval; elements = { 10.0.0.0/8 . 1-99 } }
			chain web { counter accept; }
			chain input {
				type filter hook input priority 0;
				meta nfproto ipv6 update @recent { ip6 saddr }
				ip saddr . tcp dport @both counter
				ip saddr @nets ct direction original counter
			}
			chain output {
				type filter hook output priority 0;
				tcp dport @ports jump web
				ct state vmap { established : accept, related : accept }
				udp dport 9 drop
			}
		}
		table inet nat {
			chain pre { type nat hook prerouting priority -100; ip daddr 10.20.0.1 dnat ip to 10.2.0.1; }
			chain out { type nat hook output priority -100; tcp dport 8080 dnat ip6 to [::1]:80; }
			chain post { type nat hook postrouting priority 100; ip daddr 10.20.0.1 snat ip to 10.10.0.1; }
		}
		table netdev mirror {
			chain in { type filter hook ingress device v1 priority 0; dup to d0; }
		}
	END
}

network() {
	links
	rules
	finished rules
	httpd -h /tmp/www
	for address in 127.0.0.1 ::1 fd03::1 10.20.0.1; do ping -c 2 -i 0.2 -s 3000 $address >/dev/null; done
	# Nobody answers these, but they leave through the dummy link and the tunnel.
	for address in 10.3.0.2 fd03::2 fd06::2; do ping -c 1 -W 1 $address >/dev/null 2>&1 || true; done
	for link in d0 six; do [ "$(cat /sys/class/net/$link/statistics/tx_packets)" -gt 0 ]; done
	traceroute -n -m 1 -q 1 127.0.0.1 >/dev/null
	traceroute6 -n -m 1 -q 1 ::1 >/dev/null
	finished ping
	for host in 127.0.0.1 '[::1]' '[::1]:8080' 10.20.0.1; do fetch "$host"; done
	finished tcp
	across v0 v1
	across eth0 eth1
	finished wire
	"$NFT" list ruleset | grep 'counter packets [1-9].* accept' >/dev/null
	find /proc/net/ /proc/sys/net /sys/class/net/eth0/ -type f -exec cat {} + >/dev/null 2>&1 || true
	"$IP" -s -d link >/dev/null
	"$IP" -6 route show table all >/dev/null
	"$IP" link set eth1 mtu 4000 promisc on address 52:54:00:00:00:01
	killall httpd
	"$NFT" flush ruleset
	for link in d0 v0 six; do "$IP" link delete $link; done
	for link in eth0 eth1; do "$IP" link set $link down; done
	finished network
}

exercise() {
	mkdir -p "$1/a/b"
	cp /tmp/www/data "$1/a/b/a long name"
	mv "$1/a/b/a long name" "$1/a/kept"
	echo more >>"$1/log"
	truncate -s 50000 "$1/log"
	touch "$1/log"
	cp /.bulkhead/busybox "$1/true"
	"$1/true"
	dd if=/tmp/www/data of="$1/direct" bs=4096 count=4 oflag=direct conv=fsync 2>/dev/null
	ls -lR "$1" >/dev/null
	df "$1" >/dev/null
	rm -r "$1/a/b" "$1/true" "$1/direct"
	sync
	echo 3 >/proc/sys/vm/drop_caches
	cmp /tmp/www/data "$1/a/kept"
}

unix_files() {
	ln -s a/kept "$1/$2-soft"
	ln "$1/a/kept" "$1/$2-hard"
	mkfifo "$1/$2-fifo"
	chmod 600 "$1/$2-hard"
	chown 1:1 "$1/$2-hard"
	cmp "$1/$2-soft" "$1/$2-hard"
}

file_systems() {
	mkdir /mnt/ext2 /mnt/vfat /mnt/overlay /mnt/config /mnt/pstore /mnt/top
	"$MKE2FS" -q -t ext2 /dev/ram0
	mount -t ext2 /dev/ram0 /mnt/ext2
	exercise /mnt/ext2
	unix_files /mnt/ext2 lower
	mount -o remount,ro /mnt/ext2
	finished ext2

	truncate -s 16M /tmp/vfat.img
	losetup /dev/loop0 /tmp/vfat.img
	mkdosfs /dev/loop0 >/dev/null
	mount -t vfat /dev/loop0 /mnt/vfat
	exercise /mnt/vfat
	umount /mnt/vfat
	losetup -d /dev/loop0
	finished vfat

	mount -t tmpfs tmpfs /mnt/top
	mkdir /mnt/top/upper /mnt/top/work
	mount -t overlay -o lowerdir=/mnt/ext2,upperdir=/mnt/top/upper,workdir=/mnt/top/work none /mnt/overlay
	unix_files /mnt/overlay upper
	rm /mnt/overlay/lower-soft
	sed -i s/more/less/ /mnt/overlay/log
	grep -q less /mnt/top/upper/log
	umount /mnt/overlay /mnt/top /mnt/ext2
	finished overlay

	mount -t configfs none /mnt/config
	mkdir /mnt/config/nullb/extra
	echo 1 >/mnt/config/nullb/extra/power
	dd if=/dev/nullb0 of=/dev/null bs=4096 count=8 2>/dev/null
	rmdir /mnt/config/nullb/extra
	mount -t pstore none /mnt/pstore
	umount /mnt/config /mnt/pstore
	finished devices
}

echo >/proc/sys/kernel/modprobe
mkdir /tmp/www
seq 100000 >/tmp/www/data
truncate -s 200000 /tmp/www/data
load_all
finished loading
network
file_systems
# A module may hold another that it does not import from, so the second round frees more.
unload_all
unload_all
for name in dummy veth e1000 nf_tables nf_nat nf_conntrack ext2 vfat overlay brd loop usbcore; do
	[ ! -d /sys/module/$name/sections ]
done
finished unloading
# These land where other modules were.
load fs/ext2/ext2.ko
load drivers/net/dummy.ko
rmmod ext2 dummy
finished reloading
