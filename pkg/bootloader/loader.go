package bootloader

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/tool"
)

// firmware is one architecture's UEFI, in the words of GRUB, shim and Debian.
type firmware struct{ platform, suffix, pkg string }

var efi = map[string]firmware{
	"amd64": {"x86_64-efi", "x64", "grub-efi-amd64-bin"},
	"arm64": {"arm64-efi", "aa64", "grub-efi-arm64-bin"},
}[runtime.GOARCH]

// All that grub.cfg uses is built in, and enough more for a rescue by hand.
var modules = strings.Fields(`part_gpt fat ext2 btrfs gzio normal configfile linux loadenv test echo regexp probe
	serial terminal hashsum gcry_crc all_video ls cat reboot halt minicmd`)

// Loader is GRUB's own code, ready to be installed.
type Loader struct {
	mbr, core []byte            // for a BIOS; amd64 only
	esp       map[string][]byte // by path on the ESP
	signed    bool
}

// Build makes GRUB from the modules of the host that it runs on, and takes the
// host's shim and signed GRUB if it has both.
func Build(ctx context.Context) (*Loader, error) {
	if efi.platform == "" {
		return nil, fmt.Errorf("osupgrade installs on amd64 and arm64, not on %s", runtime.GOARCH)
	}
	image, _, err := makeImage(ctx, efi.platform, efi.pkg)
	if err != nil {
		return nil, err
	}
	l := &Loader{esp: map[string][]byte{bootFile(): image}}
	if runtime.GOARCH == "amd64" {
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
	tree, err := os.OpenRoot(root)
	if err != nil {
		return
	}
	defer tree.Close()
	shim, err := tree.ReadFile("usr/lib/shim/shim" + efi.suffix + ".efi.signed.latest")
	if err != nil {
		shim, _ = tree.ReadFile("usr/lib/shim/shim" + efi.suffix + ".efi.signed")
	}
	grub, _ := tree.ReadFile("usr/lib/grub/" + efi.platform + "-signed/" + filepath.Base(signedFile()) + ".signed")
	if len(shim) == 0 || len(grub) == 0 {
		return
	}
	l.esp, l.signed = map[string][]byte{bootFile(): shim, signedFile(): grub}, true
	// The signed GRUB lacks this module, and loads it where Secure Boot is off.
	// Where that is on, the kernel's signature is the check.
	if module, err := tree.ReadFile("usr/lib/grub/" + efi.platform + "/hashsum.mod"); err == nil {
		for _, dir := range signedPrefixes {
			l.esp[dir+"/"+efi.platform+"/hashsum.mod"] = module
		}
	}
}

// Signed reports whether the loader can start under Secure Boot.
func (l *Loader) Signed() bool { return l.signed }

// A signed GRUB has its vendor's directory built in.
var signedPrefixes = []string{"EFI/debian", "EFI/ubuntu"}

// bootFile is where firmware looks with no boot variable, so none is needed.
func bootFile() string { return "EFI/BOOT/BOOT" + strings.ToUpper(efi.suffix) + ".EFI" }

// signedFile is what shim starts.
func signedFile() string { return "EFI/BOOT/grub" + efi.suffix + ".efi" }

func makeImage(ctx context.Context, platform, pkg string, extra ...string) (image []byte, dir string, err error) {
	dirs := []string{"/usr/lib/grub/" + platform, "/usr/share/grub2/" + platform}
	found := slices.IndexFunc(dirs, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "kernel.img"))
		return err == nil
	})
	if found < 0 {
		return nil, "", fault.Failed.Errorf("missing-tool", "GRUB's modules for %s are missing: install the package %s", platform, pkg)
	}
	out, err := memoryFile("grub")
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), out.Fd())
	args := []string{"--format", platform, "--directory", dirs[found], "--prefix", "(,gpt2)/EFI/BOOT", "--output", path}
	if _, err := tool.GrubMkimage.Run(ctx, slices.Concat(args, modules, extra)...); err != nil {
		return nil, "", err
	}
	image, err = os.ReadFile(path)
	return image, dirs[found], err
}
