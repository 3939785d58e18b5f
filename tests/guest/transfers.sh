# Runs in the guest: stores to the first page of a file, by a module and then by the core.
. "$(dirname "$0")/actions.sh"
modprobe intruder
mkdir /tmp/own
cp /.bulkhead/busybox /tmp/own/sh
/tmp/own/sh -c 'echo 0 >/sys/module/intruder/parameters/report_more'
page=$(printed page)

try copy_into_ranges act intruder copy "$(add "$page" 1792)"
try copy_inside_ranges act intruder copy "$(add "$page" 3072)"
try outside_ranges act intruder poke "$(add "$page" 100)"
try inside_ranges act intruder poke "$(add "$page" 3000)"
try while_owned act intruder poke "$(add "$page" 100)"
try taken_back sh -c 'printf x | dd of=/tmp/own/sh conv=notrunc 2>/dev/null'
bulkheadctl stats
