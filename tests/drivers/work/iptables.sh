# Rules lie at run-time offsets in the tail of another module's table, with per-CPU counters.
. "$(dirname "$0")/common.sh"
iptables() { /usr/sbin/xtables-legacy-multi iptables "$@"; }
modprobe -a iptable_filter xt_tcpudp xt_limit
serve
iptables -N served
iptables -A served -m limit --limit 500/s --limit-burst 500 -j ACCEPT
iptables -A INPUT -p tcp --dport 80 -j served
iptables -A INPUT -d 127.0.0.2 -j DROP
wget -q -O - http://127.0.0.1/noise | cmp - $NOISE
if ping -c 1 -W 1 127.0.0.2 >/dev/null; then exit 1; fi
iptables -nvxL INPUT | grep -E '^ +1 +84 DROP' >/dev/null
iptables -F
iptables -X
rmmod iptable_filter
