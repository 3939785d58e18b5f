# Runs in the guest: a module with a bug writes its task's user id.
modprobe intruder
echo 0 >/sys/module/intruder/parameters/report
uid=0x$(dmesg | sed -n 's/.* cred=\([0-9a-f]*\).*/\1/p' | tail -n 1)
if sh -c "echo $uid >/sys/module/intruder/parameters/poke" 2>/dev/null; then
	echo 'the stray write succeeded'
else
	echo 'the stray write was denied:'
	bulkheadctl log
fi
