# Runs in the guest: ping and TCP over IPv6, through an nft rule set. Any step that fails ends it.
set -eu -o pipefail
IP=/usr/sbin/ip NFT=/usr/sbin/nft

for module in crc32c_generic dummy ipv6 nf_tables; do modprobe $module; done
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
$IP link add d0 type dummy
for link in lo d0; do $IP link set $link up; done
$IP address add fd00::1/64 dev d0
$NFT -f - <<-END
	table inet filter {
		set ports { type inet_service; elements = { 80, 8080 } }
		chain web { counter accept; }
		chain output {
			type filter hook output priority 0;
			tcp dport @ports jump web
			icmpv6 type echo-request counter
			ip6 daddr fd00::9 drop
		}
	}
END

ping6 -c 3 -i 0.2 -s 3000 fd00::1 | grep 'packets received'
# The first leaves through the dummy card, and the rule set drops the second.
ping6 -c 1 -W 1 fd00::2 >/dev/null || true
test "$(cat /sys/class/net/d0/statistics/tx_packets)" -gt 0
(ping6 -c 1 -W 1 fd00::9 2>&1 || true) | grep 'not permitted' >/dev/null

mkdir -p /tmp/www
head -c 300000 /dev/urandom >/tmp/www/data
httpd -p 80 -h /tmp/www
wget -q -O - 'http://[fd00::1]/data' | cmp - /tmp/www/data
echo 'fetched 300000 bytes over TCP, unchanged'
$NFT list chain inet filter web | grep -o 'counter packets [1-9][0-9]*'

$NFT add rule inet filter web counter
$NFT flush ruleset
$IP link delete d0
rmmod dummy nf_tables
