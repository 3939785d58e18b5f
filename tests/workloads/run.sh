# Runs in the guest: each workload that is named, `network` or `file_systems`, with its modules.
for part in common network files; do . "$(dirname "$0")/$part.sh"; done

for workload; do
	case $workload in
	network) modprobe -a crc32c_generic ipv6 dummy veth e1000 sit nf_tables nft_ct nft_nat ;;
	file_systems) modprobe brd rd_nr=1 rd_size=8192 && modprobe -a loop ext2 vfat overlay ;;
	esac
	$workload
done
