package vm

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm/debian"
	"github.com/osupgrade/osupgrade/tests/vm/qemu"
)

// Shape is how a server's disk is laid out. guest/install-debian has them.
type Shape struct {
	Name     string
	Firmware qemu.Firmware
}

// The shapes.
var (
	OnePartition = Shape{"one-partition", qemu.BIOS}
	BootAndLVM   = Shape{"boot-and-lvm", qemu.SecureBoot}
	Btrfs        = Shape{"btrfs", qemu.UEFI}
	XFSOnRAID    = Shape{"xfs-on-raid", qemu.BIOS}
	LVMAlone     = Shape{"lvm-alone", qemu.BIOS}
)

// OldSystem is what an adopted server's own system counts as, among the deployments.
const OldSystem = 1

// Server is an ordinary Debian, which its own grub-install and update-grub have set up.
type Server struct {
	*Node
	sshDir, sshPort string
}

// StartServer gives a running server that has osupgrade and the host's SSH key. The lab's
// root must be debian.Server. Each shape is installed and booted once, and saved in the cache.
func (l *Lab) StartServer(shape Shape) *Server {
	l.tb.Helper()
	saved := l.savedServer(shape)
	s := l.newServer(shape)
	CopyDisk(l.tb, s.Disk, saved+"/disk.img")
	testenv.Run(l.tb, "dd", "conv=notrunc", "bs=1M", "if="+l.binary, "of="+s.Config.Disks[1])
	s.Machine = qemu.Resume(l.tb, s.Config, saved+"/memory")
	s.Run(fmt.Sprintf("date --set=@%d", time.Now().Unix()))
	s.provision()
	return s
}

// newServer is off, and has no first disk yet. The program reaches it on the second.
func (l *Lab) newServer(shape Shape) *Server {
	l.tb.Helper()
	dir := l.tb.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(l.tb, err)
	testenv.Check(l.tb, free.Close())
	testenv.Run(l.tb, "truncate", "--size=256M", dir+"/program.img")
	machine := qemu.Config{Firmware: shape.Firmware, Disks: []string{dir + "/program.img"}, Incoming: map[string]string{free.Addr().String(): "10.0.2.20:22"}}
	return &Server{l.Adopt(l.tb, dir+"/disk.img", machine), dir, strconv.Itoa(free.Addr().(*net.TCPAddr).Port)}
}

// savedServer returns a directory with the disk and the memory of a server that has just
// booted. It holds no osupgrade, so it serves every commit.
func (l *Lab) savedServer(shape Shape) string {
	l.tb.Helper()
	installed, s := l.serverDisk(shape), l.newServer(shape)
	sum := sha256.Sum256(fmt.Append(nil, installed, s.Config.Hardware(l.tb)))
	saved, err := debian.Cached(fmt.Sprintf("server-%s-%x.booted", shape.Name, sum[:6]), func(dir string) error {
		testenv.Check(l.tb, os.MkdirAll(dir, 0o755))
		CopyDisk(l.tb, s.Disk, installed)
		s.Boot()
		s.Save(l.tb, dir+"/memory")
		CopyDisk(l.tb, dir+"/disk.img", s.Disk)
		return os.Remove(s.Disk)
	})
	testenv.Check(l.tb, err)
	return saved
}

func (l *Lab) serverDisk(shape Shape) string {
	l.tb.Helper()
	script, err := guest.ReadFile("guest/install-debian")
	testenv.Check(l.tb, err)
	root, err := l.root.Tar(l.tb.Context())
	testenv.Check(l.tb, err)
	sum := sha256.Sum256(fmt.Append(script, root, KernelArgs, guestFiles()))
	disk, err := debian.Cached(fmt.Sprintf("server-%s-%x.img", shape.Name, sum[:6]), func(path string) error {
		testenv.Run(l.tb, "truncate", "--size=0", path)
		testenv.Run(l.tb, "truncate", "--size=4G", path)
		installer := l.Install(l.Release("installer"), Options{Machine: qemu.Config{Disks: []string{path}}})
		installer.Boot()
		installer.Run(fmt.Sprintf("echo %s | base64 -d >/run/install && sh /run/install %s %s", base64.StdEncoding.EncodeToString(script), shape.Name, strings.Join(KernelArgs, " ")))
		installer.PowerCut()
		return os.Remove(installer.Disk)
	})
	testenv.Check(l.tb, err)
	return disk
}

// provision copies osupgrade and a new SSH key into the server, and notes its host key.
func (s *Server) provision() {
	s.tb.Helper()
	program, err := os.Stat(s.lab.binary)
	testenv.Check(s.tb, err)
	testenv.Run(s.tb, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", s.sshDir+"/key")
	key, err := os.ReadFile(s.sshDir + "/key.pub")
	testenv.Check(s.tb, err)
	hostKey := s.Run(fmt.Sprintf(`head -c %d /dev/vdb >/usr/local/bin/osupgrade && chmod +x /usr/local/bin/osupgrade &&
		install -d -o admin /home/admin/.ssh && echo '%s' >/home/admin/.ssh/authorized_keys && sync && cat /etc/ssh/ssh_host_ed25519_key.pub`,
		program.Size(), strings.TrimSpace(string(key))))
	testenv.Check(s.tb, os.WriteFile(s.sshDir+"/known_hosts", []byte("server "+hostKey+"\n"), 0o644))
}

// SSH logs in as admin, who must find the old system's host key, and runs a command that must succeed.
func (s *Server) SSH(command string) string {
	s.tb.Helper()
	testenv.Need(s.tb, "ssh")
	var stderr strings.Builder
	cmd := exec.Command("ssh", "-F", "/dev/null", "-i", filepath.Join(s.sshDir, "key"), "-p", s.sshPort, "-o", "BatchMode=yes", "-o", "HostKeyAlias=server",
		"-o", "UserKnownHostsFile="+s.sshDir+"/known_hosts", "-o", "StrictHostKeyChecking=yes", "admin@127.0.0.1", command)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if s.trace("ssh: %s", command); err != nil {
		s.Fatalf("ssh %s: %v\n%s%s", command, err, out, stderr.String())
	}
	return strings.TrimSpace(string(out))
}

// StartPattern is what GRUB prints as it starts a deployment, whose number is the group, or the old system.
const StartPattern = qemu.BootingPattern + `|Loading initial ramdisk`

// WantBoots is Node.WantBoots that knows the OldSystem too.
func (s *Server) WantBoots(ids ...int) {
	s.tb.Helper()
	for i, want := range ids {
		got, _ := strconv.Atoi(s.Console.Expect(StartPattern)[1])
		got = max(got, OldSystem)
		if s.trace("GRUB starts deployment %d", got); got != want {
			s.tb.Fatalf("GRUB started %v, want %v", append(slices.Clone(ids[:i]), got), ids)
		}
	}
	s.Aux.Skip()
}

// RebootWith sends a command that reboots, and follows GRUB through these deployments.
func (s *Server) RebootWith(command string, ids ...int) {
	s.tb.Helper()
	s.Console.Skip()
	s.Send(command + " >/dev/console 2>&1 || echo it has failed >/dev/console")
	if s.Console.Expect(`GNU GRUB|it has failed`)[0] != "GNU GRUB" {
		s.Fatalf("%s did not reboot:\n%s", command, s.Console.Tail(30))
	}
	s.WantBoots(ids...)
	s.WaitUp()
}
