package image_test

import (
	"os"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/image"
)

func TestTextThatANodeRecordsIsBounded(t *testing.T) {
	longest := strings.Repeat("1", 256)
	labelled := func(version string) string {
		img := testimage.OS(longest)
		img.Labels = map[string]string{"org.opencontainers.image.version": version}
		return img.Layout(t)
	}
	wantVersion(t, labelled(longest), image.Options{}, longest)
	wantError(t, tryOpen(t, labelled(longest+"1"), image.Options{}), fault.Refused, "limit", "version label", "256")

	layout := strings.TrimSuffix(labelled("1"), ":latest")
	path := strings.TrimPrefix(layout, "oci:") + "/index.json"
	index, err := os.ReadFile(path)
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(path, []byte(strings.Replace(string(index), "latest", longest+"1", 1)), 0o644))
	wantError(t, tryOpen(t, layout, image.Options{}), fault.Refused, "limit", "tag")

	for _, key := range []string{"ID", "IMAGE_VERSION", "IMAGE_TAG"} {
		name := testimage.OS("1").With(testimage.File{Path: "etc/os-release", Data: key + "=1" + longest}).Layout(t)
		_, err := inspect(t, name, image.Options{})
		wantError(t, err, fault.Refused, "limit", "os-release", "256")
	}
}
