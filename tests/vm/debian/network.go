package debian

import (
	"slices"
	"strings"
)

// Netplan holds only the files of netplan.io, and of what it depends on.
var Netplan = Recipe{"netplan", "bookworm", []string{"--variant=extract", "--include=netplan.io"}}

// DracutWithLVM is Dracut with what an adopted server needs: LVM, sudo, and the module for bridges.
var DracutWithLVM = Recipe{"dracut-lvm", "bookworm", slices.Concat(
	[]string{system, "--include=dracut,lvm2,sudo", strings.Replace(smallDracut, modules, modules+" dm_mod", 1)},
	leanKeeping("drivers/md ", "net/bridge "),
)}
