# Runs in the guest: loads each of the kernel's own modules that loads at all, and prints "loaded NAME".
# With `quickly`, it leaves out one whose self-test takes most of a minute under the emulated monitor.
for path in $(find /lib/modules -name '*.ko' ! -path '*/extra/*' ! -name "${1:+jitterentropy*}" | sort); do
	name=${path##*/}
	modprobe "${name%.ko}" 2>/dev/null
done
awk '{ print "loaded", $1 }' /proc/modules | sort
