# `file_systems` works on ext2 on a RAM disk, vfat on a loop device, and overlay.

exercise() {
	mkdir -p "$1/a/b"
	cp /tmp/www/data "$1/a/b/a long name"
	mv "$1/a/b/a long name" "$1/a/kept"
	echo more >>"$1/log"
	truncate -s 50000 "$1/log"
	touch "$1/log"
	cp /.bulkhead/busybox "$1/true"
	"$1/true"
	dd if=/tmp/www/data of="$1/direct" bs=4096 count=4 oflag=direct conv=fsync 2>/dev/null
	ls -lR "$1" >/dev/null
	df "$1" >/dev/null
	rm -r "$1/a/b" "$1/true" "$1/direct"
	sync
	echo 3 >/proc/sys/vm/drop_caches
	cmp /tmp/www/data "$1/a/kept"
}

unix_files() {
	ln -s a/kept "$1/$2-soft"
	ln "$1/a/kept" "$1/$2-hard"
	mkfifo "$1/$2-fifo"
	chmod 600 "$1/$2-hard"
	chown 1:1 "$1/$2-hard"
	cmp "$1/$2-soft" "$1/$2-hard"
}

file_systems() {
	mkdir -p /mnt/ext2 /mnt/vfat /mnt/overlay /mnt/top
	"$MKE2FS" -q -t ext2 /dev/ram0
	mount -t ext2 /dev/ram0 /mnt/ext2
	exercise /mnt/ext2
	unix_files /mnt/ext2 lower
	mount -o remount,ro /mnt/ext2
	finished ext2

	truncate -s 16M /tmp/vfat.img
	losetup /dev/loop0 /tmp/vfat.img
	mkdosfs /dev/loop0 >/dev/null
	mount -t vfat /dev/loop0 /mnt/vfat
	exercise /mnt/vfat
	umount /mnt/vfat
	losetup -d /dev/loop0
	finished vfat

	mount -t tmpfs tmpfs /mnt/top
	mkdir /mnt/top/upper /mnt/top/work
	mount -t overlay -o lowerdir=/mnt/ext2,upperdir=/mnt/top/upper,workdir=/mnt/top/work none /mnt/overlay
	unix_files /mnt/overlay upper
	rm /mnt/overlay/lower-soft
	sed -i s/more/less/ /mnt/overlay/log
	grep -q less /mnt/top/upper/log
	umount /mnt/overlay /mnt/top /mnt/ext2
	finished overlay
}
