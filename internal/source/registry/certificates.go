package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"go.podman.io/image/v5/pkg/tlsclientconfig"
	"go.podman.io/storage/pkg/configfile"
	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/podmanconf"
)

const httpsPort = ":443"

// addCertificates adds the CAs and client certificates that certs.d has for a
// host. HOST and HOST:443 are one server, so each gets those of both.
func addCertificates(conf *tls.Config, host string) error {
	if err := addDirectory(conf, host); err != nil {
		return err
	}
	if bare, ok := strings.CutSuffix(host, httpsPort); ok {
		return addDirectory(conf, bare)
	}
	if u := (url.URL{Host: host}); u.Port() == "" {
		return addDirectory(conf, host+httpsPort)
	}
	return nil
}

// addDirectory reads the first directory of that name in podman's search path.
func addDirectory(conf *tls.Config, host string) error {
	paths, err := configfile.GetSearchPaths(&configfile.File{
		Name: "certs", Extension: "d", DoNotUseExtensionForConfigName: true, UserId: os.Getuid(),
	})
	if err != nil {
		return badSettings(err)
	}
	bases := paths.DropInDirectories
	if mayEnter("/etc/docker") {
		bases = append(bases, "/etc/docker/certs.d")
	}
	for _, base := range bases {
		dir := filepath.Join(base, host)
		found, err := podmanconf.CheckDir(dir, "")
		if found && err == nil {
			err = tlsclientconfig.SetupCertificates(dir, conf)
		}
		if err != nil {
			return badSettings(fmt.Errorf("certificates in %s: %w", dir, err))
		}
		if found {
			break
		}
	}
	return nil
}

// mayEnter reports whether this user may enter dir. Other programs keep some directories for root alone, and
// the settings in those do not apply to other users.
func mayEnter(dir string) bool { return !errors.Is(unix.Access(dir, unix.X_OK), fs.ErrPermission) }
