# Runs in the guest. Any step that fails ends it. It prints "load" and "section" lines that say where
# each module lay, and a "done" line after each kind of work.
for part in common network files; do . "$(dirname "$0")/../workloads/$part.sh"; done
MODULES=/lib/modules/$(uname -r)

# Modules load one at a time and never by themselves, so that each load is on record.
load() {
	local file=$1 name section
	name=$(basename "$file" .ko | tr - _)
	shift
	if [ -d "/sys/module/$name/sections" ]; then return; fi
	for needed in $(sed -n "s|^$file:||p" "$MODULES/modules.dep"); do load "$needed"; done
	insmod "$MODULES/$file" "$@"
	echo "load $name ${file#kernel/}"
	(cd "/sys/module/$name/sections" && grep -H . .*text*) | sed 's/^/section /; s/:/ /'
}

load_all() {
	load kernel/crypto/crc32c_generic.ko
	load kernel/crypto/sha3_generic.ko
	load kernel/drivers/block/brd.ko rd_nr=2 rd_size=8192
	load kernel/fs/pstore/pstore_blk.ko blkdev=/dev/ram1 best_effort=y
	# The thermal driver refuses QEMU's CPU, and the test modules are not for this.
	for file in $(cut -d: -f1 "$MODULES/modules.dep" | grep -v 'x86_pkg_temp\|^extra/'); do load "$file"; done
}

unload_all() {
	for name in $(cut -d' ' -f1 /proc/modules); do rmmod "$name" 2>/dev/null || true; done
}

devices() {
	mkdir /mnt/config /mnt/pstore
	mount -t configfs none /mnt/config
	mkdir /mnt/config/nullb/extra
	echo 1 >/mnt/config/nullb/extra/power
	dd if=/dev/nullb0 of=/dev/null bs=4096 count=8 2>/dev/null
	rmdir /mnt/config/nullb/extra
	mount -t pstore none /mnt/pstore
	umount /mnt/config /mnt/pstore
	finished devices
}

echo >/proc/sys/kernel/modprobe
load_all
finished loading
network
file_systems
devices
# A module may hold another that it does not import from, so the second round frees more.
unload_all
unload_all
for name in dummy veth e1000 nf_tables nf_nat nf_conntrack ext2 vfat overlay brd loop usbcore; do
	[ ! -d /sys/module/$name/sections ]
done
finished unloading
# These land where other modules were.
load kernel/fs/ext2/ext2.ko
load kernel/drivers/net/dummy.ko
rmmod ext2 dummy
finished reloading
