# Two cards on one hub, with MSI-X and a clock for PTP.
. "$(dirname "$0")/common.sh"
serve
modprobe e1000e
for n in 0 1; do
	ip link set eth$n up
	ip address add fe80::e$n/64 dev eth$n
done
talk fe80::e1%eth0
rmmod e1000e
