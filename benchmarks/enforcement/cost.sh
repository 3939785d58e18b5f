# Runs each operation of the workload, as root, in a guest or on a test machine:
#
#   sh cost.sh WORKLOAD SCALE [COMMAND]
#
# SCALE multiplies the counts, and COMMAND runs before and after each operation's measured part.
# It uses the nft table `bulkhead_cost` and a new RAM disk, and removes both.
set -eu
workload=$(realpath "$1") scale=$2
shift 2
if [ -e /dev/ram0 ]; then
	echo 'cost.sh: /dev/ram0 exists, and may hold data. Unload brd first.' >&2
	exit 2
fi
folder=$(mktemp -d)
trap 'set +e; cd /; umount "$folder"; rmdir "$folder"; rmmod brd
	/usr/sbin/nft delete table inet bulkhead_cost' EXIT

modprobe -a crc32c_generic ipv6 nf_tables
ip link set lo up
/usr/sbin/nft -f - <<-END
	table inet bulkhead_cost {
		set ports { type inet_service; elements = { 80, 8080 } }
		chain web { counter accept; }
		chain input {
			type filter hook input priority 0;
			ip6 saddr fd00::9 drop
			tcp dport @ports jump web
			icmpv6 type echo-request counter
		}
	}
END
"$workload" ping $((200 * scale)) "$@"
"$workload" fetch $((40 * scale)) "$@"
/usr/sbin/nft list chain inet bulkhead_cost web | grep -q 'counter packets [1-9]'
"$workload" syscall $((20000 * scale)) "$@"
# A process's random layout decides how many pages and tables these touch.
for _ in $(seq 9); do
	"$workload" fork $((100 * scale)) "$@"
	"$workload" fault $((2000 * scale)) "$@"
done

modprobe brd rd_nr=1 rd_size=8192
modprobe ext2
/usr/sbin/mke2fs -q -t ext2 -b 4096 /dev/ram0
mount -t ext2 /dev/ram0 "$folder"
cd "$folder"
"$workload" file $((20 * scale)) "$@"

# Free pages wait in lists for each CPU too.
awk '/^(MemFree|Buffers|Cached|AnonPages):/ { kib += $2 } /^ +count:/ { kib += 4 * $2 }
	END { print "free, user and page-cache memory:", kib, "KiB" }' /proc/meminfo /proc/zoneinfo
