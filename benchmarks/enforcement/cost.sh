# Runs operations of the workload, as root, in a guest or on a test machine:
#
#   [OPERATIONS='ping nginx ...'] sh cost.sh WORKLOAD SCALE [COMMAND]
#
# SCALE multiplies the counts, and COMMAND runs before and after each operation's measured part.
# The operations nginx, redis and sqlite need those programs, and run only if they are named.
# It uses the nft table `bulkhead_cost`, a new RAM disk and the ports 8080 and 8079, and frees them.
set -eu
workload=$(realpath "$1") scale=$2 around=${3:-true}
operations=${OPERATIONS:-ping fetch syscall fork fault file}
if [ -e /dev/ram0 ]; then
	echo 'cost.sh: /dev/ram0 exists, and may hold data. Unload brd first.' >&2
	exit 2
fi
folder=$(mktemp -d) server=
disk=$folder/disk
trap 'set +e; stop; cd /; umount "$disk"; rmmod brd; rm -r "$folder"
	/usr/sbin/nft delete table inet bulkhead_cost' EXIT

wanted() { case " $operations " in *" $1 "*) ;; *) false ;; esac; }
# run OPERATION COUNT
run() { if wanted "$1"; then "$workload" "$1" $(($2 * scale)) "$around"; fi; }

# application NAME COUNT CLIENT: a shell command that does $count operations. It runs once to warm
# up, once for a few operations, and once for COUNT more. The difference leaves out its start.
application() {
	count=$(($2 / 4)) sh -c "$3"
	for count in $(($2 / 4)) $(($2 / 4 + $2 * scale)); do
		count=$count CLIENT=$3 "$workload" "$1" "$count" "$around"
	done
}
# await COMMAND...: until a server answers.
await() {
	for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done
	"$@"
}
is_idle() { read -r _ _ _ tasks _ </proc/loadavg && [ "${tasks%/*}" = 1 ]; }
stop() {
	[ -z "$server" ] || { kill "$server" && wait "$server"; }
	server=
}

# As Debian configures it, but for the paths, the port and the user.
nginx_() {
	head -c 102400 /dev/urandom >page
	cat >nginx.conf <<-END
		daemon off; user root root; worker_processes auto; pid nginx.pid;
		events { worker_connections 768; }
		http {
			sendfile on; tcp_nopush on; access_log access.log;
			$(printf '%s_temp_path temp; ' client_body proxy fastcgi uwsgi scgi)
			server { listen [::1]:8080; root .; }
		}
	END
	nginx -p "$folder" -c nginx.conf -e stderr &
	server=$!
	await ab 'http://[::1]:8080/page'
	application nginx 400 'ab -q -k -c 8 -n $count "http://[::1]:8080/page" >said &&
		grep -q "^HTML transferred: *$((count * 102400)) " said'
	stop
}

# Under this name, the program is the server.
redis_() {
	ln -s "$(command -v redis-check-rdb)" redis-server
	./redis-server --bind ::1 --port 8079 --save '' --loglevel warning >&2 &
	server=$!
	await redis-cli -h ::1 -p 8079 ping
	# The scheduler decides how many requests one wake-up serves.
	for _ in $(seq 9); do
		application redis 1600 \
			'redis-benchmark -h ::1 -p 8079 -c 8 -d 100 -r 100 -t set,get -n $((count / 2)) -q >said'
	done
	[ "$(redis-cli -h ::1 -p 8079 dbsize)" -gt 50 ]
	stop
}

sqlite_() {
	sqlite3 disk/db 'create table t(id integer primary key, name, data); create index i on t(name)'
	each="replace into t values(\1, 'row \1', zeroblob(100)); select id from t where name = 'row \1';"
	seq $((10 + 40 * scale)) | sed "s/\(.*\)/$each/" >sql
	application sqlite 40 '[ "$(head -n $count sql | sqlite3 -bail disk/db | wc -l)" = $count ]'
}

network() {
	modprobe -a crc32c_generic ipv6 nf_tables
	ip link set lo up
	/usr/sbin/nft -f - <<-END
		table inet bulkhead_cost {
			set ports { type inet_service; elements = { 80, 8080 } }
			chain web { counter accept; }
			chain input {
				type filter hook input priority 0;
				ip6 saddr fd00::9 drop
				tcp dport @ports jump web
				icmpv6 type echo-request counter
			}
		}
	END
}
if wanted ping || wanted fetch || wanted nginx || wanted redis; then network; fi
# After booting, Linux may still be testing its ciphers in the background.
await is_idle || echo "cost.sh: other tasks are running, and will count too." >&2
run ping 200
run fetch 40
! wanted fetch || /usr/sbin/nft list chain inet bulkhead_cost web | grep -q 'counter packets [1-9]'
run syscall 20000
# A process's random layout decides how many pages and tables these touch.
for _ in $(seq 9); do
	run fork 100
	run fault 2000
done

if wanted file || wanted sqlite; then
	modprobe brd rd_nr=1 rd_size=8192
	modprobe ext2
	/usr/sbin/mke2fs -q -t ext2 -b 4096 /dev/ram0
	mkdir "$disk"
	mount -t ext2 /dev/ram0 "$disk"
	cd "$disk"
fi
run file 20

# Free pages wait in lists for each CPU too.
awk '/^(MemFree|Buffers|Cached|AnonPages):/ { kib += $2 } /^ +count:/ { kib += 4 * $2 }
	END { print "free, user and page-cache memory:", kib, "KiB" }' /proc/meminfo /proc/zoneinfo

cd "$folder"
for name in nginx redis sqlite; do
	if wanted $name; then ${name}_; fi
done
