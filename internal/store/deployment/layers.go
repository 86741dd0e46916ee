package deployment

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/base/fault"
)

// Layers gives the diff ids of the image that the tree at root came from.
func Layers(root string) ([]digest.Digest, error) {
	config, err := os.ReadFile(filepath.Join(root, configFile))
	if err != nil {
		return nil, err
	}
	return diffIDs(config)
}

func diffIDs(config []byte) ([]digest.Digest, error) {
	var image struct{ RootFS v1.RootFS }
	if err := json.Unmarshal(config, &image); err != nil {
		return nil, fmt.Errorf("the image's config is damaged: %w", err)
	}
	return image.RootFS.DiffIDs, nil
}

// SizeOfNewLayers adds up the layers of an image that the one in the tree at root lacks.
// With no root, or a damaged one, that is all of them.
func SizeOfNewLayers(root string, manifest, config []byte) (size int64, err error) {
	have := map[digest.Digest]bool{}
	if root != "" {
		held, err := Layers(root)
		if fault.IsIO(err) {
			return 0, err
		}
		for _, id := range held {
			have[id] = true
		}
	}
	var image struct{ Layers []struct{ Size int64 } }
	if err := json.Unmarshal(manifest, &image); err != nil {
		return 0, err
	}
	wanted, err := diffIDs(config)
	for n, id := range wanted[:min(len(wanted), len(image.Layers))] {
		if !have[id] {
			size, have[id] = size+image.Layers[n].Size, true
		}
	}
	return size, err
}
