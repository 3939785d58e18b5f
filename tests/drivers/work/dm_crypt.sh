# Ciphers write pooled pages through scatterlists, with their requests in front of each bio.
. "$(dirname "$0")/common.sh"
modprobe brd rd_nr=1 rd_size=8192
modprobe -a aes_generic ecb xts cbc dm_crypt
key=00112233445566778899aabbccddeeff
for cipher in "aes-xts-plain64 $key$(echo $key | rev)" "aes-cbc-plain $key"; do
	dmsetup create hidden --table "0 4096 crypt $cipher 0 /dev/ram0 0"
	dmsetup table hidden | grep -F "${cipher% *}" >/dev/null
	NOISE=/tmp/little
	head -c 16384 /tmp/served/noise >$NOISE
	/usr/bin/dd if=$NOISE of=/dev/dm-0 bs=8192 oflag=direct conv=fsync status=none
	dd if=/dev/dm-0 bs=16384 count=1 status=none | cmp - $NOISE
	if /usr/bin/dd if=/dev/ram0 bs=16384 count=1 iflag=direct status=none | cmp -s - $NOISE; then exit 1; fi
	dmsetup remove hidden
done
rmmod dm_crypt
