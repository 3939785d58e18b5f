# Runs in the guest: the module $1 loses a right while it works, by the blob $2. Other devices and
# mounts must go on, and the module must work again once it is reloaded under the blob $3.
for part in common network files; do . "$(dirname "$0")/$part.sh"; done

withhold() {
	sleep 1
	bulkheadctl load "$1"
	for tick in $(seq 100); do
		if grep -q '^fenced module' /proc/bulkhead/status; then break; fi
		sleep 0.1
	done
	grep '^fenced module' /proc/bulkhead/status
	bulkheadctl log
}

raise() {
	for link; do "$IP" link set "$link" up; done
	for link; do
		until [ -n "$(link_local "$link")" ]; do sleep 0.2; done
	done
}

e1000() {
	modprobe -a ipv6 veth
	echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
	modprobe e1000
	"$IP" link add v0 type veth peer name v1
	raise eth0 eth1 v0 v1
	httpd -h /tmp/www
	ping6 -q -i 0.01 "$(link_local eth1)%eth0" >/dev/null 2>&1 &
	withhold "$1"
	across v0 v1
	if ping6 -c 1 -W 1 "$(link_local eth1)%eth0" >/dev/null 2>&1; then false; fi
	finished others
	kill $! || true
	bulkheadctl load "$2"
	rmmod e1000
	modprobe e1000
	raise eth0 eth1
	across eth0 eth1
}

ext2() {
	modprobe brd rd_nr=2 rd_size=16384
	modprobe -a ext2 vfat
	mkdir -p /mnt/ext2 /mnt/vfat
	"$MKE2FS" -q -t ext2 /dev/ram0
	mkdosfs /dev/ram1 >/dev/null
	mount -t ext2 /dev/ram0 /mnt/ext2
	mount -t vfat /dev/ram1 /mnt/vfat
	cp /tmp/www/data /mnt/ext2/before
	sync
	for name in a b; do
		(while mkdir /mnt/ext2/$name && cp /tmp/www/data /mnt/ext2/$name && rm -r /mnt/ext2/$name; do :; done) 2>/dev/null &
	done
	withhold "$1"
	wait
	exercise /mnt/vfat
	if touch /mnt/ext2/refused 2>/dev/null; then false; fi
	finished others
	bulkheadctl load "$2"
	umount /mnt/ext2
	rmmod ext2
	modprobe ext2
	mount -t ext2 /dev/ram0 /mnt/ext2
	cmp /tmp/www/data /mnt/ext2/before
	mkdir /mnt/ext2/after
	exercise /mnt/ext2/after
}

# It takes the locks of the mount below, and its mounter's credentials. A failed call must keep neither.
overlay() {
	modprobe overlay
	mkdir -p /mnt/overlay /tmp/lower /tmp/upper /tmp/work
	layers=lowerdir=/tmp/lower,upperdir=/tmp/upper,workdir=/tmp/work
	mount -t overlay -o $layers none /mnt/overlay
	chmod 777 /mnt/overlay
	chmod 600 /tmp/www/data
	mkdir /mnt/overlay/here /mnt/overlay/there
	(cd /mnt/overlay; touch here/x; while mv here/x there && mv there/x here; do :; done) 2>/dev/null &
	# These redirections are the shell's own, so all happen in one task.
	/usr/bin/setpriv --reuid 1 sh -c '
		n=0
		while true >/mnt/overlay/$((n += 1)); do usleep 20000; done
		[ $n -gt 1 ] && ! true </tmp/www/data' 2>/dev/null &
	withhold "$1"
	wait $!
	wait
	cp /tmp/www/data /tmp/other
	mv /tmp/other /tmp/lower
	finished others
	bulkheadctl load "$2"
	umount /mnt/overlay
	rmmod overlay
	modprobe overlay
	mount -t overlay -o $layers none /mnt/overlay
	mkdir /mnt/overlay/a
	cp /mnt/overlay/other /mnt/overlay/a/kept
	unix_files /mnt/overlay upper
}

# Its rules hold references to it, and the fence refuses the request that would delete them.
nf_tables() {
	modprobe -a ipv6 nf_tables
	"$IP" link set lo up
	filter='add table inet t; add chain inet t c { type filter hook input priority 0; }; add rule inet t c counter'
	"$NFT" "$filter"
	(while "$NFT" list ruleset; do :; done) >/dev/null 2>&1 &
	withhold "$1"
	wait
	if "$NFT" flush ruleset 2>/dev/null || rmmod nf_tables 2>/dev/null; then false; fi
	"$IP" link add d0 type dummy
	finished others
	bulkheadctl load "$2"
	bulkheadctl resume nf-tables
	"$NFT" flush ruleset
	until rmmod nf_tables 2>/dev/null; do sleep 0.1; done
	grep -qx 'unloaded, and kept in memory: nf_tables' /proc/bulkhead/status
	modprobe nf_tables
	"$NFT" "$filter"
	ping6 -c 1 ::1 >/dev/null
	"$NFT" list ruleset | grep 'counter packets [1-9]' >/dev/null
}

"$@"
finished reloaded
