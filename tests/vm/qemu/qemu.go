// Package qemu runs amd64 and arm64 guests for tests. It always emulates, and a guest
// reaches nothing but the loopback servers that a test forwards to it.
package qemu

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// Host is the address at which a guest finds the forwarded servers.
const Host = "10.0.2.100"

// Firmware is how a machine starts.
type Firmware string

// SecureBoot is UEFI with Microsoft's keys enrolled and enforced.
const (
	BIOS       Firmware = "bios"
	UEFI       Firmware = "uefi"
	SecureBoot Firmware = "secure-boot"
)

// Config describes a machine.
type Config struct {
	Disks    []string // raw image files; the first one boots
	Firmware Firmware // BIOS by default; ARM64 always has UEFI
	ARM64    bool
	// SectorSize is that of the first disk, if not 512.
	SectorSize int
	// Paths, if set, puts the first disk on so many SCSI controllers, as a SAN does.
	Paths    int
	Forwards map[int]string    // from a port of Host to a loopback address
	Incoming map[string]string // from a loopback address to one in the guest
	MemoryMB int               // 1024 by default
	WriteLog string            // a file that records the first disk's writes and flushes
	Discard  bool              // drop the guest's writes at power-off
	Args     []string          // more for QEMU
}

// command returns QEMU's command line. Descriptors 3 to 5 are the two serial ports and the monitor.
func (c Config) command(tb testing.TB) []string {
	tb.Helper()
	program, aux := "qemu-system-x86_64", []string{"-serial", "chardev:aux"}
	if c.ARM64 {
		// That board has one serial port of its own.
		program, aux = "qemu-system-aarch64", []string{"-device", "pci-serial,chardev=aux"}
	}
	testenv.Need(tb, program, "socat")
	args := []string{
		program, "-accel", "tcg", "-nodefaults", "-no-user-config", "-display", "none",
		// With two processors, QEMU 7.2 can lock up a kernel that patches its own code, as each boot does.
		"-smp", "1", "-m", strconv.Itoa(cmp.Or(c.MemoryMB, 1024)),
		"-chardev", "socket,id=console,fd=3", "-serial", "chardev:console",
		"-chardev", "socket,id=aux,fd=4",
		"-chardev", "socket,id=monitor,fd=5", "-mon", "monitor,mode=control",
		"-device", "virtio-rng-pci",
	}
	// A new process would forget the discarded writes, and start the write log again.
	if !c.Discard && c.WriteLog == "" {
		args = append(args, "-no-reboot")
	}
	return slices.Concat(args, aux, c.firmwareArgs(tb), c.diskArgs(), c.networkArgs(tb), c.Args)
}

func (c Config) firmwareArgs(tb testing.TB) []string {
	tb.Helper()
	dir, code, vars, args := "/usr/share/OVMF", "OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd", []string{"-machine", "q35,sata=off"}
	switch {
	case c.ARM64:
		dir, code, vars, args = "/usr/share/AAVMF", "AAVMF_CODE.fd", "AAVMF_VARS.fd", []string{"-machine", "virt", "-cpu", "cortex-a72"}
	case c.Firmware == "", c.Firmware == BIOS:
		return args
	case c.Firmware == SecureBoot:
		code, vars = "OVMF_CODE_4M.secboot.fd", "OVMF_VARS_4M.ms.fd"
		args = []string{"-machine", "q35,sata=off,smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"}
	}
	data, err := os.ReadFile(filepath.Join(dir, vars))
	if err != nil {
		testenv.Missing(tb, "the ovmf or qemu-efi-aarch64 package")
	}
	vars = filepath.Join(tb.TempDir(), vars)
	testenv.Check(tb, os.WriteFile(vars, data, 0o644))
	return append(args,
		"-drive", "if=pflash,format=raw,readonly=on,file="+filepath.Join(dir, code),
		"-drive", "if=pflash,format=raw,file="+escapeOption(vars))
}

func (c Config) diskArgs() []string {
	var args []string
	for i, disk := range c.Disks {
		disk = escapeOption(disk)
		// The host's own flushes are left out: only the guest loses power.
		file := fmt.Sprintf("driver=file,cache.no-flush=on,filename=%s", disk)
		switch {
		case i == 0 && c.Paths > 0:
			for path := range c.Paths {
				args = append(args, "-blockdev", fmt.Sprintf("node-name=path%d,locking=off,%s", path, file),
					"-device", fmt.Sprintf("virtio-scsi-pci,id=scsi%d", path),
					"-device", fmt.Sprintf("scsi-hd,id=path%d,bus=scsi%[1]d.0,drive=path%[1]d,wwn=0x5000c50015ea71ac,serial=lun0,bootindex=%d", path, 10+path))
			}
			continue
		case i == 0 && c.WriteLog != "":
			args = append(args,
				"-blockdev", "node-name=image,"+file,
				"-blockdev", "node-name=log,driver=file,cache.no-flush=on,filename="+escapeOption(c.WriteLog),
				"-blockdev", "node-name=disk0,driver=blklogwrites,file=image,log=log,log-sector-size=512")
		case filepath.Ext(disk) == ".qcow2":
			args = append(args, "-blockdev", fmt.Sprintf("node-name=file%d,%s", i, file), "-blockdev", fmt.Sprintf("node-name=disk%d,driver=qcow2,file=file%[1]d", i))
		case c.Discard:
			args = append(args, "-drive", fmt.Sprintf("if=none,id=disk%d,format=raw,snapshot=on,file=%s", i, disk))
		default:
			args = append(args, "-blockdev", fmt.Sprintf("node-name=disk%d,%s", i, file))
		}
		device := fmt.Sprintf("virtio-blk-pci,drive=disk%d,bootindex=%d", i, i+1)
		if i == 0 && c.SectorSize != 0 {
			device += fmt.Sprintf(",logical_block_size=%d,physical_block_size=%[1]d", c.SectorSize)
		}
		args = append(args, "-device", device)
	}
	return args
}

// escapeOption is for a path, which may have a test's name in it.
func escapeOption(value string) string { return strings.ReplaceAll(value, ",", ",,") }

func (c Config) networkArgs(tb testing.TB) []string {
	tb.Helper()
	network := "user,id=net,restrict=on"
	wantLoopback := func(address string) {
		host, _, err := net.SplitHostPort(address)
		if err != nil || !net.ParseIP(host).IsLoopback() {
			tb.Fatalf("a guest may meet only loopback addresses, not %q", address)
		}
	}
	for address, inGuest := range c.Incoming {
		wantLoopback(address)
		network += fmt.Sprintf(",hostfwd=tcp:%s-%s", address, inGuest)
	}
	for port, address := range c.Forwards {
		wantLoopback(address)
		network += fmt.Sprintf(",guestfwd=tcp:%s:%d-cmd:socat -lf/dev/null -b65536 STDIO TCP:%s", Host, port, address)
	}
	return []string{"-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile="}
}
