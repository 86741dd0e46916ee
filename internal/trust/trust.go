// Package trust decides whether an image is signed as the node's owner demands.
//
// Keys and keyless identities are checked here, through sigstore-go. A policy is
// judged by go.podman.io/image, on signatures that were fetched here. Nothing
// is asked of any server but the image's sources and their signature stores.
package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"go.podman.io/image/v5/docker/reference"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Settings say whom to trust.
type Settings struct {
	Keys    []string
	Keyless []Identity
	Policy  string // "" is podman's default, which may be absent
	Etc     string // if set, replaces /etc in the default policy's path and in the paths that a policy names
	Root    string // if set, its usr replaces /usr in those paths
}

// Subject is the image to verify.
type Subject struct {
	Signatures *Signatures
	// Name is the image's name in a registry, before any mirror. For a file it
	// is only what the file claims, or nil.
	Name reference.Named
	// Transport and Path place the image in a policy.
	Transport, Path string
}

// fullName is "" if the image has no name in a registry.
func (s Subject) fullName() string {
	if s.Name == nil {
		return ""
	}
	return s.Name.String()
}

// Verifier holds the keys and the policy.
type Verifier struct {
	signers []signer
	policy  *policy
}

// Load reads the files that the settings name. Its errors are fault.Usage.
func Load(s Settings) (*Verifier, error) {
	v := &Verifier{}
	for _, path := range s.Keys {
		keys, err := loadKeys(path)
		if err != nil {
			return nil, badSettings(err)
		}
		v.signers = append(v.signers, keys...)
	}
	for _, id := range s.Keyless {
		keyless, err := loadIdentity(id)
		if err != nil {
			return nil, badSettings(err)
		}
		v.signers = append(v.signers, keyless)
	}
	var err error
	v.policy, err = loadPolicy(s)
	return v, badSettings(err)
}

func badSettings(err error) error { return fault.Usage.Wrap(reason.TrustSettings, err) }

// Restricts reports whether the settings say anything about this image, and do not simply accept every image.
// s.Signatures may be nil.
func (v *Verifier) Restricts(s Subject) bool { return len(v.signers) > 0 || v.policy.restricts(s) }

// Refusal is an error that says which image was not accepted.
type Refusal struct {
	Digest digest.Digest
	err    error
}

func (r *Refusal) Error() string { return r.err.Error() }
func (r *Refusal) Unwrap() error { return r.err }

// Verify returns who signed the image. The list is empty if the settings require no signature.
func (v *Verifier) Verify(ctx context.Context, s Subject) ([]string, error) {
	names, err := v.verify(ctx, s)
	if errors.Is(err, fault.Refused) {
		err = &Refusal{s.Signatures.chain.Manifest().Digest, err}
	}
	return names, err
}

func (v *Verifier) verify(ctx context.Context, s Subject) ([]string, error) {
	names, err := v.policy.check(ctx, s)
	if err != nil || len(v.signers) == 0 {
		return names, err
	}
	more, err := v.checkSigners(ctx, s)
	if err != nil {
		return nil, err
	}
	names = append(names, more...)
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (v *Verifier) checkSigners(ctx context.Context, s Subject) ([]string, error) {
	var names []string
	var o outcome
	for found, doc := range s.Signatures.searches() {
		for _, sig := range found.signatures(ctx, doc, &o, cosignTag, referrers) {
			if sig.MediaType == simpleType {
				o.note("a GPG signature, which only a policy can check")
				continue
			}
			name, err := sig.verify(v.signers, doc.Digest, s.Name)
			if err != nil {
				o.reject(err)
			} else {
				names = append(names, name)
			}
		}
		if len(names) > 0 {
			return names, nil
		}
	}
	wanted := make([]string, len(v.signers))
	for i, signer := range v.signers {
		if wanted[i] = signer.name; signer.file != "" {
			wanted[i] += " (" + text.Line(filepath.Base(signer.file)) + ")"
		}
	}
	return nil, o.explain(ctx, s, strings.Join(wanted, " or "))
}

// outcome gathers why no signature was accepted.
type outcome struct {
	fetchErr error
	unasked  error // why a source after the mirror was skipped
	rejected []string
	notes    []string // what there was instead of a signature
	remedy   string   // replaces the usual advice when there is no signature
}

func (o *outcome) note(s string) {
	if !slices.Contains(o.notes, s) {
		o.notes = append(o.notes, s)
	}
}

func (o *outcome) reject(err error) {
	s := text.Line(err.Error())
	switch {
	case errors.Is(err, errAttestation):
		o.note(s)
	case isStaleRoot(err):
		// This error has the remedy, so put it first and do not clip it. None of its text comes
		// from the image.
		o.rejected = slices.Insert(slices.DeleteFunc(o.rejected, func(r string) bool { return r == s }), 0, s)
	default:
		if s = text.Line(text.Clip(err.Error(), 240)); !slices.Contains(o.rejected, s) {
			o.rejected = append(o.rejected, s)
		}
	}
}

// explain tells three cases apart: signatures could not be fetched, they are
// someone else's, or there are none.
func (o *outcome) explain(ctx context.Context, s Subject, wanted string) error {
	d := s.Signatures.chain[0].Digest
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case o.fetchErr != nil:
		kind, _ := fault.Of(o.fetchErr)
		return kind.Errorf(reason.SignatureUnavailable, "could not ask for the signatures of %s, so it is not trusted: %w%s%s",
			d, o.fetchErr, aside("it found only %s", slices.Concat(o.rejected, o.notes)), s.Signatures.unreachable())
	case len(o.rejected) > 0:
		return fault.Refused.Errorf(reason.UntrustedSignature, "%s has no signature that this machine trusts. It needs one by %s, and has only %s%s. Have the image signed by a trusted signer",
			cmp.Or(s.Path, s.fullName(), d.String()), wanted, firstFew(o.rejected), o.leftOut())
	}
	return fault.Refused.Errorf(reason.NoSignature, "found no signature of %s at %s%s, and one by %s is required: sign the image, or %s%s",
		d, s.Signatures.sources(), aside("only %s", o.notes), wanted, cmp.Or(o.remedy, "copy it with its signatures"), o.leftOut())
}

// leftOut mentions a skipped source. It quotes the error instead of wrapping it, so that its fault kind does
// not affect the exit code.
func (o *outcome) leftOut() string {
	if o.unasked == nil {
		return ""
	}
	return fmt.Sprintf(" (a source behind the mirror could not be asked: %v)", o.unasked)
}

func firstFew(reasons []string) string { return strings.Join(reasons[:min(len(reasons), 4)], "; ") }

// aside puts the reasons in brackets, if there are any.
func aside(format string, reasons []string) string {
	if len(reasons) == 0 {
		return ""
	}
	return " (" + fmt.Sprintf(format, firstFew(reasons)) + ")"
}
