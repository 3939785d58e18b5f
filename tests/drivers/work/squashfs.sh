# The core's zlib and xz write the buffers of a module.
. "$(dirname "$0")/common.sh"
modprobe -a loop squashfs
mkdir /tmp/tree
seq 9000 >/tmp/tree/numbers
head -c 9000 $NOISE >/tmp/tree/noise
for method in gzip xz; do
	/usr/bin/mksquashfs /tmp/tree /tmp/$method -comp $method -b 16K -no-xattrs -processors 1 -mem 64M >/dev/null
	mount -t squashfs -o loop,ro /tmp/$method /mnt
	diff -r /tmp/tree /mnt
	umount /mnt
done
rmmod squashfs
