# For scripts that drive the test modules. `try` prints "NAME done" or "NAME failed", and what the
# log gained. It then lifts any fence, so that the next action runs.

act() { sh -c "echo $3 >/sys/module/$1/parameters/$2" 2>/dev/null; }
printed() { dmesg | sed -n "s/.* $1=\([0-9a-f]*\).*/0x\1/p" | tail -n 1; }
symbol() { awk -v name="$1" '$3 == name { print "0x" $1; exit }' /proc/kallsyms; }
add() { printf '0x%x' $(($1 + $2)); }
word() { act intruder peek "$1" && printed word; }

lift() { bulkheadctl resume "$1"; }

try() {
	local name=$1
	shift
	(echo none; bulkheadctl log) >/tmp/before
	if "$@"; then echo "$name done"; else echo "$name failed"; fi
	bulkheadctl log | grep -vxFf /tmp/before
	for name in $(sed -n 's/^fenced module: //p' /proc/bulkhead/status 2>/dev/null); do lift "$name"; done
}
