# A stick on an xHCI controller.
. "$(dirname "$0")/common.sh"
modprobe -a sd_mod usb_storage xhci_pci
use_disk /dev/sda
rmmod usb_storage
