package deployment

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// ImageConfig gives the config of the image that the tree at root came from. Any user may read it.
func ImageConfig(root string) ([]byte, error) { return os.ReadFile(filepath.Join(root, configFile)) }

// LayersIn gives the diff ids in an image's config.
func LayersIn(config []byte) ([]digest.Digest, error) {
	var image struct{ RootFS v1.RootFS }
	if err := json.Unmarshal(config, &image); err != nil {
		return nil, fmt.Errorf("the image's config is damaged: %w", err)
	}
	return image.RootFS.DiffIDs, nil
}
