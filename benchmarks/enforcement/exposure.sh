# Runs in the guest: `sh exposure.sh WORKLOAD`. It keeps traffic going over loopback, veth and two
# e1000 cards, through nf_tables, conntrack and NAT, and files on ext2, vfat and overlay, over brd and
# loop. After the first round it prints the monitor's status and "ready", and goes on until the host
# stops it.
set -eu -o pipefail
workload=$1 IP=/usr/sbin/ip

modprobe -a crc32c_generic ipv6 nf_tables nft_ct nft_nat nft_chain_nat veth e1000
$IP link add v0 type veth peer name v1
for link in lo v0 v1 eth0 eth1; do
	echo 0 >/proc/sys/net/ipv6/conf/$link/accept_dad
	$IP link set $link up
done
/usr/sbin/nft -f - <<-END
	table inet exposure {
		chain translate {
			type nat hook output priority -100;
			tcp dport 81 dnat ip6 to [::1]:80
		}
		chain input {
			type filter hook input priority 0;
			ct state established counter accept
		}
	}
END
mkdir /tmp/www
head -c 102400 /dev/urandom >/tmp/www/data
httpd -h /tmp/www

modprobe brd rd_nr=1 rd_size=4096
modprobe -a loop ext2 vfat overlay
mkdir -p /mnt/ext2 /mnt/vfat /mnt/overlay /mnt/top
/usr/sbin/mke2fs -q -t ext2 /dev/ram0
mount -t ext2 /dev/ram0 /mnt/ext2
truncate -s 4M /tmp/vfat.img
mkdosfs /tmp/vfat.img >/dev/null
mount -t vfat -o loop /tmp/vfat.img /mnt/vfat
mount -t tmpfs tmpfs /mnt/top
mkdir /mnt/ext2/lower /mnt/top/upper /mnt/top/work
mount -t overlay -o lowerdir=/mnt/ext2/lower,upperdir=/mnt/top/upper,workdir=/mnt/top/work \
	none /mnt/overlay

# With no namespaces, only a link-local address makes two local cards use the wire.
across() {
	local peer=
	until [ -n "$peer" ]; do
		peer=$($IP -6 -brief address show dev "$2" scope link | sed 's|.* \(fe80[^/]*\)/.*|\1|')
	done
	until ping6 -c 1 -W 1 "$peer%$1" >/dev/null 2>&1; do sleep 0.2; done
	printf 'GET /data HTTP/1.0\r\n\r\n' | nc "$peer%$1" 80 | tail -c 102400 | cmp - /tmp/www/data
}

traffic() {
	"$workload" ping 10 >/dev/null
	"$workload" fetch 2 >/dev/null
	wget -q -O - 'http://[::1]:81/data' | cmp - /tmp/www/data
	across v0 v1
	across eth0 eth1
	for folder in /mnt/ext2 /mnt/vfat /mnt/overlay; do
		dd if=/tmp/www/data of=$folder/data bs=102400 conv=fsync status=none
		cmp $folder/data /tmp/www/data
	done
}

traffic
bulkheadctl status
test -z "$(bulkheadctl log | tee /dev/stderr)"
echo ready
while true; do traffic; done
