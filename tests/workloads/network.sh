# `network` sends ping and TCP over each kind of link, through nf_tables, conntrack and NAT.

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
	# This one is too large for an skb's own buffer.
	ping6 -c 1 -s 60000 ::1 >/dev/null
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
