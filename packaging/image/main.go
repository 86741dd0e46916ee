// Command image writes the job's container image as an OCI archive:
//
//	image -version V -o FILE ARCH=BINARY...
//
// The image needs nothing but the binary, since a pod only asks its host.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/osupgrade/osupgrade/internal/source/imagefile"
)

const program = "/usr/bin/osupgrade"

var (
	schema   = specs.Versioned{SchemaVersion: 2}
	notInTag = regexp.MustCompile(`[^\w.-]`)
)

func main() {
	version := flag.String("version", "unknown", "the version, and the image's tag")
	out := flag.String("o", "", "the archive")
	flag.Parse()
	if err := run(*out, *version, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(out, version string, binaries []string) (err error) {
	if out == "" || len(binaries) == 0 {
		return errors.New("usage: image -version V -o FILE ARCH=BINARY")
	}
	f, err := os.Create(out)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	archive := imagefile.NewWriter(f)
	index := v1.Index{Versioned: schema, MediaType: v1.MediaTypeImageIndex}
	for _, arg := range binaries {
		arch, binary, _ := strings.Cut(arg, "=")
		manifest, err := addImage(archive, v1.Platform{OS: "linux", Architecture: arch}, binary, version)
		if err != nil {
			return fmt.Errorf("%s: %w", arg, err)
		}
		index.Manifests = append(index.Manifests, manifest)
	}
	top, err := addJSON(archive, index.MediaType, index)
	if err != nil {
		return err
	}
	archive.List(imagefile.Entry(top, notInTag.ReplaceAllString(version, "-"), ""))
	return archive.Close()
}

func addImage(archive *imagefile.Writer, platform v1.Platform, binary, version string) (v1.Descriptor, error) {
	var packed bytes.Buffer
	zipper, diffID := gzip.NewWriter(&packed), digest.Canonical.Digester()
	if err := errors.Join(writeLayer(io.MultiWriter(zipper, diffID.Hash()), binary), zipper.Close()); err != nil {
		return v1.Descriptor{}, err
	}
	layer, errLayer := add(archive, v1.MediaTypeImageLayerGzip, packed.Bytes())
	config, errConfig := addJSON(archive, v1.MediaTypeImageConfig, v1.Image{
		Platform: platform,
		RootFS:   v1.RootFS{Type: "layers", DiffIDs: []digest.Digest{diffID.Digest()}},
		Config: v1.ImageConfig{
			Entrypoint: []string{program}, Cmd: []string{"job"}, Env: []string{"PATH=/usr/bin"},
			Labels: map[string]string{v1.AnnotationTitle: "osupgrade", v1.AnnotationVersion: version, v1.AnnotationLicenses: "Apache-2.0"},
		},
	})
	manifest, err := addJSON(archive, v1.MediaTypeImageManifest, v1.Manifest{
		Versioned: schema, MediaType: v1.MediaTypeImageManifest, Config: config, Layers: []v1.Descriptor{layer},
	})
	manifest.Platform = &platform
	return manifest, errors.Join(errLayer, errConfig, err)
}

func writeLayer(w io.Writer, binary string) error {
	content, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	layer := tar.NewWriter(w)
	for _, h := range []tar.Header{
		{Name: "usr/", Mode: 0o755}, {Name: "usr/bin/", Mode: 0o755}, {Name: program[1:], Mode: 0o755, Size: int64(len(content))},
	} {
		if err := layer.WriteHeader(&h); err != nil {
			return err
		}
	}
	_, err = layer.Write(content)
	return errors.Join(err, layer.Close())
}

func addJSON[T v1.Index | v1.Manifest | v1.Image](archive *imagefile.Writer, mediaType string, document T) (v1.Descriptor, error) {
	data, err := json.Marshal(document)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return add(archive, mediaType, data)
}

func add(archive *imagefile.Writer, mediaType string, data []byte) (v1.Descriptor, error) {
	desc := v1.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	return desc, archive.Bytes(desc.Digest, data)
}
