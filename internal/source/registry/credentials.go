package registry

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	dockerconfig "github.com/docker/cli/cli/config"
	dockertypes "github.com/docker/cli/cli/config/types"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/sirupsen/logrus"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/pkg/docker/config"
	"go.podman.io/image/v5/types"
	"go.podman.io/storage/pkg/homedir"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/podmanconf"
	"github.com/osupgrade/osupgrade/internal/base/reason"
)

// FindAuthFile returns the file that was asked for, or "" for the usual places.
// A directory is a mounted Kubernetes pull secret.
func FindAuthFile(path string) (string, error) {
	source := "the credentials file"
	if path == "" {
		if path, source = os.Getenv("REGISTRY_AUTH_FILE"), "$REGISTRY_AUTH_FILE"; path == "" {
			return "", nil
		}
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", badCredentials(fmt.Errorf("%s: %w", source, err))
	}
	if !info.IsDir() {
		return path, nil
	}
	for _, name := range []string{".dockerconfigjson", "config.json", "auth.json", ".dockercfg"} {
		if found, err := podmanconf.Exists(filepath.Join(path, name)); found || err != nil {
			return filepath.Join(path, name), badCredentials(err)
		}
	}
	return "", badCredentials(fmt.Errorf("%s: %s is a directory with no .dockerconfigjson in it", source, path))
}

func badCredentials(err error) error { return fault.Usage.Wrap(reason.Credentials, err) }

// credentials looks the login up on each call, since credential helpers return short-lived ones.
func credentials(ctx context.Context, authFile string, name reference.Named) (authn.AuthConfig, error) {
	var auth authn.AuthConfig
	// The libraries run helpers with no context, and one may hang.
	done := make(chan error, 1)
	go func() {
		var err error
		if auth, err = podmanCredentials(authFile, name); err == nil && auth == (authn.AuthConfig{}) {
			auth, err = dockerCredentials(authFile, name)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return auth, badCredentials(err)
	case <-ctx.Done():
		return authn.AuthConfig{}, context.Cause(ctx)
	}
}

func podmanCredentials(authFile string, name reference.Named) (authn.AuthConfig, error) {
	places := []types.SystemContext{{AuthFilePath: authFile}}
	if filepath.Base(authFile) == ".dockercfg" {
		places[0] = types.SystemContext{LegacyFormatAuthFilePath: authFile}
	}
	if authFile == "" {
		// Where `podman login` writes depends on $XDG_RUNTIME_DIR, which a
		// shell has and a service has not. Both must find the login.
		for _, format := range []string{"/run/user/%d/containers/auth.json", "/run/containers/%d/auth.json"} {
			if path := fmt.Sprintf(format, os.Getuid()); mayEnter(filepath.Dir(path)) {
				places = append(places, types.SystemContext{AuthFilePath: path})
			}
		}
		for _, path := range []string{
			filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "/containers/auth.json"),
			filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), homedir.Get()+"/.config"), "containers/auth.json"),
		} {
			if _, err := podmanconf.Exists(path); err != nil {
				return authn.AuthConfig{}, err
			}
		}
	}
	for _, place := range places {
		c, err := config.GetCredentialsForRef(&place, name)
		if err != nil {
			return authn.AuthConfig{}, fmt.Errorf("credentials for %s, from %s: %w", name.Name(), describeAuthFile(authFile), err)
		}
		if c != (types.DockerAuthConfig{}) {
			return authn.AuthConfig{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken}, nil
		}
	}
	return authn.AuthConfig{}, nil
}

// dockerCredentials reads the parts of Docker's format that podman ignores: credsStore, and the plain username
// and password of some pull secrets.
func dockerCredentials(path string, name reference.Named) (authn.AuthConfig, error) {
	path = cmp.Or(path, filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), homedir.Get()+"/.docker"), "config.json"))
	if found, err := podmanconf.Exists(path); !found {
		return authn.AuthConfig{}, err
	}
	f, err := os.Open(path)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	defer f.Close()
	file, err := dockerconfig.LoadFromReader(f)
	if err != nil {
		// The library's error may quote the file.
		return authn.AuthConfig{}, fmt.Errorf("%s is malformed: fix it, or log in again", path)
	}
	if c, ok := namespaceLogin(file.AuthConfigs, name); ok {
		return authn.AuthConfig{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken}, nil
	}
	// Drop the logins for other namespaces, which Docker's library would use for the whole host.
	maps.DeleteFunc(file.AuthConfigs, func(key string, _ dockertypes.AuthConfig) bool {
		return strings.Contains(strings.TrimSuffix(key, "/"), "/") && !strings.Contains(key, "://")
	})
	host := reference.Domain(name)
	if host == dockerHub {
		host = authn.DefaultAuthKey
	}
	c, err := file.GetAuthConfig(host)
	if err != nil {
		logrus.Warnf("the credential store named in %s gave nothing for %s", path, host)
	}
	return authn.AuthConfig{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken}, nil
}

// namespaceLogin finds the login for the repository, or else for the nearest namespace above it.
func namespaceLogin(logins map[string]dockertypes.AuthConfig, name reference.Named) (dockertypes.AuthConfig, bool) {
	for scope := name.Name(); strings.Contains(scope, "/"); scope = filepath.Dir(scope) {
		for _, key := range []string{scope, scope + "/"} {
			if login, ok := logins[key]; ok {
				return login, true
			}
		}
	}
	return dockertypes.AuthConfig{}, false
}

func describeAuthFile(path string) string {
	return cmp.Or(path, "podman's auth.json, Docker's config.json and their helpers")
}
