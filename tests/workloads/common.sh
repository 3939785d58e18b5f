# For scripts that run in the guest, with ip, nft and mke2fs added. Any step that fails ends them.
set -eu -o pipefail
trap '[ $? = 0 ] || echo "failed after: $step" >&2' EXIT
step=nothing
IP=/usr/sbin/ip NFT=/usr/sbin/nft MKE2FS=/usr/sbin/mke2fs

finished() {
	step=$1
	echo "done $1"
}

mkdir -p /tmp/www
seq 100000 >/tmp/www/data
truncate -s 200000 /tmp/www/data
