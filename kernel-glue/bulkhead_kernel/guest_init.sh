#!/.bulkhead/busybox sh
# The guest's first process. It runs one command, whose output, errors and exit status leave
# through a serial port each, apart from the kernel's log on the first.
#
# The last port carries a report, which vm.py reads. Its lines are `started`, then `status N`,
# then, if the log is wanted, `log SIZE` and that many bytes. `failed MESSAGE` ends it early.

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
/.bulkhead/busybox mkdir -p /bin /sbin /usr/bin /usr/sbin /dev /proc /sys /tmp /root /mnt /run
/.bulkhead/busybox mount -t proc proc /proc
/.bulkhead/busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

exec 4>/dev/ttyS1 5>/dev/ttyS2 6>/dev/ttyS3
for port in 4 5 6; do
	stty raw -echo 115200 <&$port
done

# Waits until a port has sent everything, as stty does before it sets anything. A close would wait
# too, but any signal ends that wait, and this process gets one whenever an orphan ends.
drain() {
	stty raw <&"$1"
}

finish() {
	drain 6
	reboot -nf
}

# Runs bulkheadctl, and ends the guest with its message if it fails.
control() {
	/usr/sbin/bulkheadctl "$@" 2>/.bulkhead/message && return
	echo "failed $(tail -n 1 /.bulkhead/message)" >&6
	finish
}

if [ -e /.bulkhead/mode ]; then
	control load /etc/bulkhead/policy.blob --mode "$(cat /.bulkhead/mode)"
fi

# Through pipes, the command sees no terminal, and prints what it would to a file.
mkfifo /.bulkhead/out /.bulkhead/err
cat /.bulkhead/out >&4 &
out=$!
cat /.bulkhead/err >&5 &
err=$!
echo started >&6
sh /.bulkhead/command </dev/null >/.bulkhead/out 2>/.bulkhead/err 4>&- 5>&- 6>&-
status=$?

# What the command left running in the guest would hold the pipes open.
for process in /proc/[0-9]*; do
	case ${process#/proc/} in
	1 | "$out" | "$err") ;;
	*) kill -KILL "${process#/proc/}" 2>/dev/null ;;
	esac
done
wait "$out" "$err"
drain 4
drain 5
echo "status $status" >&6
if [ -e /.bulkhead/log ]; then
	control log >/.bulkhead/log
	echo "log $(wc -c </.bulkhead/log)" >&6
	cat /.bulkhead/log >&6
fi
finish
