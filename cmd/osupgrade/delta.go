package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/deployment"
	"github.com/osupgrade/osupgrade/internal/source/imagefile"
	"github.com/osupgrade/osupgrade/pkg/image"
	"github.com/osupgrade/osupgrade/pkg/node/api"
)

// deltaResult is the answer of `delta --json` and `export --from --json`.
type deltaResult struct {
	api.Result
	From  string `json:"from"`
	Delta string `json:"delta,omitempty"`
	// Fetch is what a node with the older image downloads. FetchWithout is what it would download without the delta.
	Fetch        int64 `json:"fetch"`
	FetchWithout int64 `json:"fetchWithout"`
}

func (a *app) deltaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delta OLD NEW",
		Short: "Publish a delta from OLD to NEW, so that nodes fetch only the difference",
		Args:  cobra.ExactArgs(2),
	}
	output := cmd.Flags().String("output", "", "write the delta and NEW's signatures to this `FILE`, and do not publish")
	cmd.PreRun = func(*cobra.Command, []string) { a.keepStdoutFor(*output) }
	return a.imageCommand(cmd, 1, func(img *image.Image, o image.ExtractOptions, args []string) error {
		return a.makeDelta(args[0], img, *output, o)
	})
}

// keepStdoutFor sends the command's result to stderr if file is standard output.
func (a *app) keepStdoutFor(file string) {
	if imagefile.IsStdout(file) {
		a.answerTo = os.Stderr
	}
}

// makeDelta writes the delta to file, or publishes it in the registry if file is "".
func (a *app) makeDelta(from string, img *image.Image, file string, o image.ExtractOptions) (err error) {
	ctx := a.command.Context()
	c, err := a.config("")
	if err != nil {
		return err
	}
	options := a.imageOptions(c)
	// Do not require a signature of the older image, whose key may be retired. Nodes verify what the delta produces.
	options.Trust.Keys, options.Trust.Keyless = nil, nil
	old, err := image.Open(ctx, from, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, old.Close()) }()
	o.Skip = deployment.Skip
	var d image.Delta
	if file == "" {
		d, err = img.PublishDelta(ctx, old, o)
	} else {
		d, err = img.ExportDelta(ctx, old, file, o)
	}
	if err != nil {
		return err
	}
	r := describeDelta(d, old.Info(), img.Info(), file)
	return answer(a, r, text.Line(r.Message)+"\n")
}

func describeDelta(d image.Delta, old, now image.Info, file string) deltaResult {
	r := api.Result{Image: now.Name, Digest: now.Digest}
	sizes := fmt.Sprintf("%s in place of %s", text.Bytes(d.Size), text.Bytes(d.Without))
	switch {
	case file != "":
		r.Outcome, r.Reason = api.Exported, string(reason.Exported)
		r.Message = fmt.Sprintf("%s is exported as %s: on a node that has %s, run osupgrade upgrade %s", now.Name, sizes, old.Name, text.Shell("oci-archive:"+file))
	case d.Digest == "":
		r.Outcome, r.Reason = api.Unchanged, string(reason.NoGain)
		r.Message = fmt.Sprintf("nothing is published: a node that has %s fetches %s for %s, and a delta would be no smaller", old.Name, text.Bytes(d.Without), now.Name)
	default:
		r.Outcome, r.Reason = api.Published, string(reason.Published)
		r.Message = fmt.Sprintf("the delta is published for %s: a node that has %s fetches %s", now.Name, old.Name, sizes)
	}
	return deltaResult{r, old.Digest, d.Digest, d.Size, d.Without}
}
