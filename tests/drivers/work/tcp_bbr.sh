# The core's TCP asks a module how fast to send, and that keeps its state in the core's sockets.
. "$(dirname "$0")/common.sh"
setting=/proc/sys/net/ipv4/tcp_congestion_control
modprobe tcp_bbr
echo bbr >$setting
serve
for address in 127.0.0.1 '[::1]'; do
	wget -q -O - "http://$address/noise" | cmp - $NOISE
done
[ "$(cat /sys/module/tcp_bbr/refcnt)" -gt 1 ]
