# Read by each piece of work, in the guest. The first step that fails ends it.
set -eu -o pipefail
ip() { /usr/sbin/ip "$@"; }
dmsetup() { DM_DISABLE_UDEV=1 /usr/sbin/dmsetup "$@"; }
mkdir -p /mnt /run /tmp/served
head -c 98304 /dev/urandom >/tmp/served/noise
NOISE=/tmp/served/noise

await() { for _ in $(seq 120); do "$@" && return; sleep 0.5; done; return 1; }
forget() { sync; echo 3 >/proc/sys/vm/drop_caches; }

# use_disk DEVICE: what goes in through the page cache comes out past it, and the other way round.
use_disk() {
	await test -b "$1"
	dd if=$NOISE of="$1" bs=32768 conv=fsync status=none
	/usr/bin/dd if="$1" bs=8192 count=12 iflag=direct status=none | cmp - $NOISE
	/usr/bin/dd if=$NOISE of="$1" bs=16384 seek=64 oflag=direct conv=fsync status=none
	forget
	dd if="$1" bs=32768 skip=32 count=3 status=none | cmp - $NOISE
}

# fill FOLDER makes and changes files, and check FOLDER finds them again.
fill() {
	mkdir -p "$1/deep/er"
	for n in 1 2 3 4; do dd if=$NOISE of="$1/deep/$n" bs=24576 count=$n conv=fsync status=none; done
	mv "$1/deep/4" "$1/deep/er/whole"
	truncate -s 777 "$1/deep/3"
	rm "$1/deep/2"
	for n in $(seq 30); do echo "$n" >"$1/deep/er/a rather long name $n"; done
	df "$1" >/dev/null
}
check() {
	cmp "$1/deep/er/whole" $NOISE
	head -c 777 $NOISE | cmp - "$1/deep/3"
	[ ! -e "$1/deep/2" ] && [ "$(cat "$1/deep/er/a rather long name 17")" = 17 ]
	rm -r "$1/deep"
}

serve() {
	modprobe ipv6
	echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
	ip link set lo up
	httpd -h /tmp/served
}
# talk ADDRESS%DEVICE: a link-local address makes packets really leave by that device.
talk() {
	await ping6 -c 1 -W 1 "$1" >/dev/null
	ping6 -c 3 -s 2500 -i 0.2 -W 10 "$1" >/dev/null
	wget -q -O - "http://[$1]/noise" | cmp - $NOISE
}
