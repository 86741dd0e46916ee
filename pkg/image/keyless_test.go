package image_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/internal/testkit/testsign"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func withIdentities(ids ...image.Identity) image.Options {
	return image.Options{Insecure: true, Trust: image.Trust{Keyless: ids}}
}

func TestAReusableWorkflowIsTrustedForOneRepository(t *testing.T) {
	t.Parallel()
	const workflow, ours = "https://ci.example/shared/workflows/sign.yml@refs/tags/v1", "https://ci.example/team/os"
	r, sigstore := testimage.StartRegistry(t), testsign.StartSigstore(t)
	anyCaller := image.Identity{Issuer: testsign.Issuer, Identity: workflow, TrustedRoot: sigstore.TrustedRoot}
	id := anyCaller
	id.SourceRepository = ours
	for what, format := range testsign.Formats {
		name := r.Push(t, "os/"+what+":1", testimage.OS("1"))
		sigstore.Sign(t, name, workflow, format, true)
		wantError(t, tryOpen(t, name, withIdentities(id)), fault.Refused, "untrusted-signature", "source repository (none)")
		sigstore.SignFor(t, name, workflow, ours+"-fork", format)
		wantSigner(t, name, withIdentities(anyCaller), workflow)
		wantError(t, tryOpen(t, name, withIdentities(id)), fault.Refused, "untrusted-signature", "source repository "+ours+"-fork")
		sigstore.SignFor(t, name, workflow, ours, format)
		wantSigner(t, name, withIdentities(id), workflow+" ("+testsign.Issuer+", for "+ours+")")
	}
	for _, id.SourceRepository = range []string{"team/os", "https://ci.example/team/*"} {
		wantError(t, tryOpen(t, r.Host+"/os/bundle:1", withIdentities(id)), fault.Usage, "trust-settings", "whole URL")
	}
}

// readRoot gives the parts of a trusted root.
func readRoot(t *testing.T, path string) (parts map[string]json.RawMessage) {
	data, err := os.ReadFile(path)
	testenv.Check(t, err)
	testenv.Check(t, json.Unmarshal(data, &parts))
	return parts
}

func TestAStaleTrustedRootIsNamed(t *testing.T) {
	t.Parallel()
	const email = "release@registry.example"
	r, current := testimage.StartRegistry(t), testsign.StartSigstore(t)
	now, earlier := readRoot(t, current.TrustedRoot), readRoot(t, testsign.StartSigstore(t).TrustedRoot)
	ended := func(part json.RawMessage) json.RawMessage {
		period := fmt.Sprintf(`"validFor":{"start":"2020-01-01T00:00:00Z","end":%q}`, time.Now().Add(-30*time.Minute).UTC().Format(time.RFC3339))
		return regexp.MustCompile(`"validFor":\s*{[^}]*}`).ReplaceAll(part, []byte(period))
	}
	for what, format := range testsign.Formats {
		logged, stamped := r.Push(t, what+"/logged:1", testimage.OS("1")), r.Push(t, what+"/stamped:1", testimage.OS("1"))
		current.Sign(t, logged, email, format, true)
		current.Sign(t, stamped, email, format, false)
		for _, c := range []struct {
			name, root, part string
			content          json.RawMessage
			lacks            string
		}{
			{logged, current.TrustedRoot, "tlogs", earlier["tlogs"], "transparency log"},
			{logged, current.TrustedRoot, "tlogs", ended(now["tlogs"]), "transparency log"},
			{logged, current.TrustedRoot, "certificateAuthorities", earlier["certificateAuthorities"], "certificate authority"},
			{logged, current.TrustedRoot, "certificateAuthorities", ended(now["certificateAuthorities"]), "certificate authority"},
			{logged, current.TrustedRoot, "ctlogs", earlier["tlogs"], "certificate transparency log"},
			{stamped, current.RootWithoutLog, "timestampAuthorities", earlier["timestampAuthorities"], "timestamp authority"},
		} {
			parts, file := readRoot(t, c.root), filepath.Join(t.TempDir(), "stale.json")
			parts[c.part] = c.content
			data, err := json.Marshal(parts)
			testenv.Check(t, err)
			testenv.Check(t, os.WriteFile(file, data, 0o644))
			signer := image.Identity{Issuer: testsign.Issuer, Identity: email, TrustedRoot: file}
			other := image.Identity{Issuer: testsign.Issuer, Identity: "other@registry.example", TrustedRoot: file}
			wantError(t, tryOpen(t, c.name, withIdentities(signer, other)), fault.Refused, "untrusted-signature", file+" lacks its "+c.lacks)
			// A newer file would not help with someone else's signature.
			if err := tryOpen(t, c.name, withIdentities(other)); err == nil || strings.Contains(err.Error(), file) {
				t.Errorf("for another signer: %v", err)
			}
		}
	}
}
