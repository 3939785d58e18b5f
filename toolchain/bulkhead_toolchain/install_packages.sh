#!/bin/sh
# Usage: install_packages.sh PURPOSE...
# Installs those packages of debian-packages.txt that are missing. This is shell because a bare
# Debian has no Python.
set -eu

is_present() {
	case $2 in
	"") [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ] ;;
	/*) [ -e "$2" ] ;;
	*) (PATH=$PATH:/usr/sbin:/sbin && command -v "$2" >/dev/null) ;;
	esac
}

fail() {
	echo "$1" >&2
	exit 2
}

missing=
while read -r purpose package sign; do
	for wanted in "$@"; do
		if [ "$purpose" = "$wanted" ] && ! is_present "$package" "$sign"; then
			missing="$missing $package"
		fi
	done
done <"$(dirname "$0")/debian-packages.txt"
[ -n "$missing" ] || exit 0

command -v apt-get >/dev/null ||
	fail "apt-get: not found. Install your system's equivalents of:$missing"
as_root=
if [ "$(id -u)" != 0 ]; then
	command -v sudo >/dev/null || fail "sudo: not found. As root, run: apt-get install$missing"
	as_root=sudo
fi
echo "Installing$missing" >&2
# One unreachable source fails the update, though the others may have all that is needed.
$as_root apt-get update -qq >&2 || true
$as_root env DEBIAN_FRONTEND=noninteractive \
	apt-get install -y -q --no-install-recommends --no-remove $missing >&2
