# Ethernet in UDP, between the two ends of a link.
. "$(dirname "$0")/common.sh"
serve
modprobe -a veth vxlan
ip link add link1 type veth peer name link2
for end in 1 2; do
	ip link set link$end up
	ip address add fe80::$end/64 dev link$end
	ip link add over$end type vxlan id 5 local fe80::$end remote fe80::$((3 - end)) dev link$end dstport 4789
	ip link set over$end up
	ip address add fe80::a$end/64 dev over$end
done
talk fe80::a2%over1
[ "$(cat /sys/class/net/over1/statistics/rx_bytes)" -gt 98304 ]
rmmod vxlan
