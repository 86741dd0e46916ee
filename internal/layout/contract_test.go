package layout_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/layout"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
	"github.com/osupgrade/osupgrade/internal/unpack/footprint"
)

func TestContract(t *testing.T) {
	for _, k := range kinds {
		for _, promise := range []struct {
			name  string
			check func(*subject)
		}{
			{"CommittedTreeIsReadBack", committedTreeIsReadBack},
			{"DraftNeverCounts", draftNeverCounts},
			{"FailedSealLeavesNothing", failedSealLeavesNothing},
			{"CreateSparesWhatIsKept", createSparesWhatIsKept},
			{"RemoveFreesThePlace", removeFreesThePlace},
			{"SweepSparesWhatIsKept", sweepSparesWhatIsKept},
			{"KeepIsWithinCapacity", keepIsWithinCapacity},
			{"FitRefusesOnlyWhatIsTooLarge", fitRefusesOnlyWhatIsTooLarge},
		} {
			t.Run(k.name+"/"+promise.name, func(t *testing.T) {
				s := &subject{t: t, open: k.create(t), readOnly: k.readOnly, rootArgs: map[string][]string{}}
				s.opened = s.open()
				t.Cleanup(func() { s.ok(s.Close()) })
				promise.check(s)
			})
		}
	}
}

// subject is an open store. Its trees have two files, which both hold the
// deployment's number: the content, and the mark that sealing leaves.
type subject struct {
	opened
	t        *testing.T
	open     func() opened
	readOnly bool
	// rootArgs has those of each draft, by its place.
	rootArgs map[string][]string
}

func (s *subject) ok(err error) {
	s.t.Helper()
	testenv.Check(s.t, err)
}

func (s *subject) reopen() {
	s.t.Helper()
	s.ok(s.Close())
	s.opened = s.open()
}

func write(draft layout.Draft, name string, id int) error {
	return os.WriteFile(filepath.Join(draft.Root, name), fmt.Append(nil, id), 0o644)
}

func (s *subject) draft(id int, from string, kept ...string) layout.Draft {
	s.t.Helper()
	draft, err := s.Create(s.t.Context(), id, from, kept)
	s.ok(err)
	if slices.Contains(kept, draft.Place) {
		s.t.Fatalf("Create took %s, which is kept", draft.Place)
	}
	if _, err := os.Stat(filepath.Join(draft.Root, "content")); err == nil && (from == "" || !draft.Clones) {
		s.t.Fatalf("the draft in %s starts with old files", draft.Place)
	}
	s.ok(write(draft, "content", id))
	s.rootArgs[draft.Place] = draft.RootArgs
	return draft
}

func (s *subject) commit(id int, from string, kept ...string) (place string) {
	s.t.Helper()
	draft := s.draft(id, from, kept...)
	s.ok(draft.Commit(func() error { return write(draft, "mark", id) }))
	return draft.Place
}

// want reopens the store, and checks which deployments count: the trees with a mark.
func (s *subject) want(ids ...string) {
	s.t.Helper()
	s.reopen()
	places, err := s.Places()
	s.ok(err)
	var found []string
	for _, place := range places {
		root, err := s.Root(place)
		if err != nil {
			continue
		}
		mark, err := os.ReadFile(filepath.Join(root, "mark"))
		if err != nil {
			continue
		}
		if content, err := os.ReadFile(filepath.Join(root, "content")); string(content) != string(mark) {
			s.t.Errorf("%s is marked as %s, and holds %q (%v)", place, mark, content, err)
		}
		found = append(found, string(mark))
	}
	if slices.Sort(found); !slices.Equal(found, ids) {
		s.t.Fatalf("the store holds %v, want %v", found, ids)
	}
}

func (s *subject) wantReadOnly(place string) {
	s.t.Helper()
	root, err := s.Root(place)
	s.ok(err)
	if err := os.WriteFile(filepath.Join(root, "content"), nil, 0o644); !errors.Is(err, syscall.EROFS) {
		s.t.Fatalf("a write to the committed tree in %s gave %v", place, err)
	}
}

func committedTreeIsReadBack(s *subject) {
	first := s.commit(1, "")
	if s.readOnly {
		s.wantReadOnly(first)
	}
	s.want("1")
	second := s.commit(2, first, first)
	s.want("1", "2")
	if s.readOnly {
		s.wantReadOnly(second)
	}
	if a, b := s.rootArgs[first], s.rootArgs[second]; len(a) == 0 || len(b) == 0 || slices.Equal(a, b) {
		s.t.Errorf("%s boots with %q, and %s with %q", first, a, second, b)
	}
}

// A draft that starts as a copy has its parent's mark, and must not count even so.
func draftNeverCounts(s *subject) {
	first := s.commit(1, "")
	s.draft(2, first, first)
	s.want("1")
	s.commit(2, "", first)
	s.want("1", "2")
}

func failedSealLeavesNothing(s *subject) {
	first, errSeal := s.commit(1, ""), errors.New("the seal failed")
	draft := s.draft(2, first, first)
	if err := draft.Commit(func() error { return errSeal }); !errors.Is(err, errSeal) {
		s.t.Fatalf("Commit gave %v", err)
	}
	s.want("1")
}

func createSparesWhatIsKept(s *subject) {
	var kept, ids []string
	for id := 1; id <= min(s.Limits().Capacity, 3); id++ {
		kept, ids = append(kept, s.commit(id, "", kept...)), append(ids, fmt.Sprint(id))
	}
	if len(kept) == s.Limits().Capacity {
		if draft, err := s.Create(s.t.Context(), 9, "", kept); err == nil {
			s.t.Errorf("a full store gave out %s", draft.Place)
		}
	}
	s.want(ids...)
}

func removeFreesThePlace(s *subject) {
	first := s.commit(1, "")
	second := s.commit(2, first, first)
	for range 2 {
		s.ok(s.Remove(s.t.Context(), first))
		s.want("2")
	}
	draft := s.draft(3, second, second)
	for range 2 {
		s.ok(s.Remove(s.t.Context(), draft.Place))
	}
	s.want("2")
	s.commit(3, "", second)
	s.want("2", "3")
}

func sweepSparesWhatIsKept(s *subject) {
	first := s.commit(1, "")
	s.draft(2, first, first)
	s.reopen()
	s.ok(s.Sweep(s.t.Context(), []string{first}))
	s.want("1")
	second := s.commit(2, first, first)
	s.ok(s.Sweep(s.t.Context(), []string{first, second}))
	s.want("1", "2")
}

func keepIsWithinCapacity(s *subject) {
	if s.Limits().Capacity < 2 {
		s.t.Errorf("a capacity of %d leaves nothing to fall back to", s.Limits().Capacity)
	}
	for configured := 1; configured <= 5; configured++ {
		if keep := s.Limits().Keep(configured); keep < min(configured, s.Limits().Capacity) || keep > s.Limits().Capacity {
			s.t.Errorf("it keeps %d when asked for %d, with a capacity of %d", keep, configured, s.Limits().Capacity)
		}
	}
}

func fitRefusesOnlyWhatIsTooLarge(s *subject) {
	s.ok(s.Fit(footprint.Files{{Path: "small", Type: fileindex.File, Size: 1 << 20}}, nil))
	for _, err := range []error{s.Fit(footprint.Files{{Path: "large", Type: fileindex.File, Size: 64 << 30}}, nil), s.Full(syscall.ENOSPC)} {
		if _, reason := fault.Of(err); reason != "no-space" {
			s.t.Errorf("the reason is %q: %v", reason, err)
		}
	}
}
