# A tunnel between two interfaces, over loopback.
. "$(dirname "$0")/common.sh"
serve
modprobe wireguard
umask 077
for end in 1 2; do
	/usr/bin/wg genkey >/tmp/key$end
	ip link add wg$end type wireguard
	ip address add fe80::$end/64 dev wg$end
done
for end in 1 2; do
	other=$((3 - end))
	/usr/bin/wg set wg$end private-key /tmp/key$end listen-port 500$end \
		peer "$(/usr/bin/wg pubkey </tmp/key$other)" endpoint 127.0.0.1:500$other allowed-ips fe80::$other
	ip link set wg$end up
done
talk fe80::2%wg1
/usr/bin/wg show wg1 transfer | awk '{ exit $2 < 98304 }'
rmmod wireguard
