package display

import (
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// Check shows whether there is an upgrade. For a refused image, the command's error says why.
func Check(c api.Check) string {
	var p page
	if c.Available || c.Outcome == api.Unchanged {
		p.WriteString(text.Line(c.Message) + "\n")
	}
	p.field("Image", text.Line(c.Image))
	version := text.Line(c.Version)
	if c.VersionFrom == "label" || c.VersionFrom == "tag" {
		version += ", by its " + c.VersionFrom
	}
	p.field("Version", version)
	p.field("Signed", signature(c.Signers))
	if c.Available {
		p.field("To fetch", describeFetch("probably "+text.Bytes(c.Fetch)+" of "+text.Bytes(c.Size), c.Delta)+"; at most "+text.Bytes(c.FetchAtMost))
	}
	p.WriteString("Digest: " + text.Line(c.Digest) + "\n")
	return p.String()
}

func describeFetch(size string, delta bool) string {
	if delta {
		return size + ", with a delta"
	}
	return size
}
