# `write` has a module make a store that stands for one which the analysis has missed.
write() {
	modprobe intruder
	sh -c 'cd /sys/module/intruder/parameters; echo 0 >report
		echo 0x$(dmesg | sed -n "s/.* fs=\([0-9a-f]*\).*/\1/p" | tail -n 1) >poke' 2>/dev/null
	local status=$?
	# A denial has fenced it.
	rmmod intruder
	return $status
}

says() { if "$@"; then echo "$1 done"; else echo "$1 failed"; fi; }
