# Two links as one, which goes on when its active one fails.
. "$(dirname "$0")/common.sh"
serve
modprobe veth
modprobe bonding max_bonds=0
ip link add both type bond mode active-backup miimon 100
for n in 1 2; do
	ip link add near$n type veth peer name far$n
	ip link set near$n master both
	ip link set far$n up
	ip address add fe80::f$n/64 dev far$n
done
ip link set both up
ip address add fe80::b/64 dev both
talk fe80::f1%both
ip link set far1 down
talk fe80::f2%both
grep 'Active Slave: near2' /proc/net/bonding/both >/dev/null
rmmod bonding
