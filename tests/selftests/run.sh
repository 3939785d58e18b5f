# Runs in the guest: `sh run.sh FOLDER`, which holds the programs of Linux's network selftests. It
# prints "STATUS COMMAND" for each. Linux's own scripts need network namespaces, so this one makes
# their settings instead. Only the lines that start with `try ./` name programs.
set -eu
cd "$1"

try() {
	local status=0
	"$@" >/tmp/output 2>&1 || { status=$?; cat /tmp/output >&2; }
	echo "$status $*"
}

modprobe -a crc32c_generic ipv6 nf_tables
ip link set lo up
/usr/sbin/nft -f - <<-END
	table inet filter {
		chain input { type filter hook input priority 0; meta l4proto { tcp, udp } counter; }
	}
END
sysctl -q -w net.ipv4.ping_group_range='0 0' net.ipv6.flowlabel_reflect=4

try ./socket
try ./reuseport_dualstack
try ./reuseport_addr_any
try ./reuseaddr_conflict
try ./sk_bind_sendto_listen
try ./sk_connect_zero_addr
try ./tcp_inq -4
try ./tcp_inq -6
try ./rxtimestamp
try ./psock_tpacket
try ./txring_overwrite
try ./ipv6_flowlabel_mgr
# A label lingers after its socket is closed, so each run takes another.
try ./ipv6_flowlabel -l 11
try ./ipv6_flowlabel -l 12 -s
try ./ipv6_flowlabel -l 13 -p
try ./cmsg_sender -6 -p u -t ::1 1234
try ./cmsg_sender -6 -p i -c 64 ::1 1234
try ./cmsg_sender -6 -p r -l 4 ::1 1234
try ./ip_defrag -4
try ./ip_defrag -6
try ./ip_defrag -6o
ip link set lo mtu 1500
ip addr add 10.0.0.1/32 dev lo
ip addr add fd00::1/128 dev lo
try ./udpgso -4 -C
try ./udpgso -6 -C
try ./udpgso -6 -C -s
try ./udpgso -6 -C -m
try ./psock_snd -v -c -g -l 1473

# Connection tracking puts fragments together with code of its own.
modprobe nft_ct
ip link set lo mtu 65536
/usr/sbin/nft add rule inet filter input ct state new counter
try ./ip_defrag -6op
try ./tcp_inq -6 -p 4975
try ./reuseport_dualstack
