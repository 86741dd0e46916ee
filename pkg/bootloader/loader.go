package bootloader

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/osupgrade/osupgrade/internal/base/blockdev"
	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/tool"
	"github.com/osupgrade/osupgrade/pkg/partition"
)

// firmware holds the names that Go, GRUB, shim, SUSE and Debian use for one architecture.
type firmware struct{ arch, platform, suffix, cpu, pkg string }

var firmwares = map[string]firmware{
	"amd64": {"amd64", "x86_64-efi", "x64", "x86_64", "grub-efi-amd64-bin"},
	"arm64": {"arm64", "arm64-efi", "aa64", "aarch64", "grub-efi-arm64-bin"},
}

// bootFile is what firmware starts.
func (f firmware) bootFile() string { return bootDir + "/BOOT" + strings.ToUpper(f.suffix) + ".EFI" }

// file is where shim looks for "grub" or "mm", which is MokManager.
func (f firmware) file(program string) string { return bootDir + "/" + program + f.suffix + ".efi" }

// The modules that are built in: all that grub.cfg uses, and a few for a manual rescue.
var modules = strings.Fields(`part_gpt fat ext2 btrfs gzio normal configfile linux loadenv test echo regexp probe
	serial terminal sleep hashsum gcry_crc all_video ls cat reboot halt minicmd`)

// Loader is GRUB's own code, ready to be installed.
type Loader struct {
	efi       firmware
	mbr, core []byte // for a BIOS; amd64 only
	// plain is our own unsigned build, which is used if there is no usable signed one.
	plain []byte
	// signed has the preferred one last.
	signed []*signedLoader
}

// Build makes GRUB for amd64 or arm64 from this host's modules, and takes the host's shim and signed GRUB if it has both.
// A host that is not arm64 may lack the modules for arm64. In that case PreferSigned must find a loader.
func Build(ctx context.Context, arch string) (*Loader, error) {
	l := &Loader{efi: firmwares[arch]}
	if l.efi.arch == "" {
		return nil, fmt.Errorf("osupgrade installs on amd64 and arm64, not on %s", arch)
	}
	var err error
	if l.plain, _, err = makeImage(ctx, l.efi.platform, l.efi.pkg); err != nil && (arch == runtime.GOARCH || arch == "amd64") {
		return nil, err
	}
	if arch == "amd64" {
		if err := l.buildBIOS(ctx); err != nil {
			return nil, err
		}
	}
	l.PreferSigned("/")
	return l, nil
}

func (l *Loader) buildBIOS(ctx context.Context) error {
	core, dir, err := makeImage(ctx, "i386-pc", "grub-pc-bin", "biosdisk")
	if err != nil {
		return err
	}
	l.core = core
	l.mbr, err = os.ReadFile(filepath.Join(dir, "boot.img"))
	return err
}

// PreferSigned takes shim and the signed GRUB from the tree at root, if it has both.
func (l *Loader) PreferSigned(root string) {
	if found := findSigned(root, l.efi); found != nil {
		l.signed = append(l.signed, found)
	}
}

// Signed reports whether the loader can start under Secure Boot.
func (l *Loader) Signed() bool { return len(l.signed) > 0 }

// usableSigned skips a signed GRUB that could not boot this disk's deployments.
func (l *Loader) usableSigned(disk *partition.Disk) *signedLoader {
	for _, s := range slices.Backward(l.signed) {
		err := s.checkModules(disk)
		if err == nil {
			return s
		}
		logrus.Warnf("%s are not used: %v", s, err)
	}
	return nil
}

// CheckSource fails if there would be no GRUB to install, even with what the image offers.
// It reads no file of the image.
func (l *Loader) CheckSource(image fs.FS) error {
	if l.plain == nil && !l.Signed() && !offersSigned(image, l.efi) {
		return l.errNoProgram()
	}
	return nil
}

func (l *Loader) errNoProgram() error {
	return fault.Failed.Errorf(reason.MissingTool, "there is no GRUB for %s: put shim and a signed GRUB in the image (shim-signed, grub-efi-%[1]s-signed), or install %s:%[1]s on this host",
		l.efi.arch, l.efi.pkg)
}

func makeImage(ctx context.Context, platform, pkg string, extra ...string) (image []byte, dir string, err error) {
	dirs := []string{"/usr/lib/grub/" + platform, "/usr/share/grub2/" + platform}
	found := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "kernel.img"))
		return err == nil
	})
	if found < 0 {
		return nil, "", fault.Failed.Errorf(reason.MissingTool, "GRUB's modules for %s are missing: install the package %s", platform, pkg)
	}
	out, err := blockdev.MemoryFile("grub")
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	path := blockdev.PathForChild(out)
	args := []string{"--format", platform, "--directory", dirs[found], "--prefix", "(,gpt2)/EFI/BOOT", "--output", path}
	if _, err := tool.GrubMkimage.Run(ctx, slices.Concat(args, modules, extra)...); err != nil {
		return nil, "", err
	}
	image, err = os.ReadFile(path)
	return image, dirs[found], err
}
