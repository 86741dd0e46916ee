package merge

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/record"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/unpack/fileindex"
)

func newShared(t testing.TB) Shared {
	data := t.TempDir()
	return Shared{Dir: data + "/state", Records: data + "/origins", Asides: Asides{Dir: data + "/set-aside", Draft: data + "/draft", Counter: data + "/last", Shared: data + "/state"}}
}

func imageOf(t *testing.T, files tree) Image {
	root, image := files.write(t), Image{}
	for name := range files.complete() {
		if filepath.Dir(name) == "." {
			image["/"+name] = root + "/" + name
		}
	}
	return image
}

// boot lists what is then held back.
func boot(t *testing.T, s Shared, files tree) []string {
	t.Helper()
	changes, err := s.Merge(imageOf(t, files))
	testenv.Check(t, err)
	return heldBack(changes, "/")
}

// cutShort is a boot in which the power goes after so many steps.
func cutShort(t *testing.T, s Shared, steps int, files tree) {
	cutAfter(steps, func() { boot(t, s, files) })
}

func cutAfter(steps int, do func()) {
	defer func() {
		afterStep = func() {}
		if cut := recover(); cut != nil && cut != "cut" {
			panic(cut)
		}
	}()
	afterStep = func() {
		if steps--; steps == 0 {
			panic("cut")
		}
	}
	do()
}

func write(t testing.TB, name, text string) {
	t.Helper()
	testenv.Check(t, os.MkdirAll(filepath.Dir(name), 0o755))
	testenv.Check(t, os.WriteFile(name, []byte(text), 0o644))
}

func TestRevokedKeyStaysRevoked(t *testing.T) {
	const keys = "root/.ssh/authorized_keys"
	s := newShared(t)
	boot(t, s, tree{keys: reg("key")})
	testenv.Check(t, os.RemoveAll(s.Dir+"/root/.ssh"))
	for _, image := range []tree{{keys: reg("key")}, {"root": dir}, {keys: reg("key")}, {keys: reg("another")}} {
		boot(t, s, image)
		want(t, s.Dir, tree{"root": dir})
	}
}

func TestNoLinkOfTheNodesIsFollowed(t *testing.T) {
	s, outside := newShared(t), tree{"f": reg("1")}.write(t)
	boot(t, s, tree{"opt/d/f": reg("1")})
	testenv.Check(t, os.RemoveAll(s.Dir+"/opt/d"))
	testenv.Check(t, os.Symlink(outside, s.Dir+"/opt/d"))
	wantHeld(t, boot(t, s, tree{"opt/d/f": reg("2"), "opt/d/g": reg("2")}), "opt/d")
	want(t, outside, tree{"f": reg("1")})
}

func TestOriginsComeFromEarlierIndexes(t *testing.T) {
	s := newShared(t)
	for _, files := range []tree{
		{"opt/old": reg("1"), "opt/edited": reg("1"), "opt/revoked": reg("1"), "opt/empty": reg(""), "opt/dropped": reg("1")},
		{"opt/old": reg("2"), "opt/edited": reg("2"), "opt/new": reg("2")},
	} {
		root, index := files.write(t), t.TempDir()
		testenv.Check(t, fileindex.Files.Replace(index, nil))
		testenv.Check(t, fileindex.Amend(index, root, "opt"))
		s.Earlier = append(s.Earlier, Earlier{index, map[string]string{"/opt": "/opt"}})
	}
	s.Earlier = append(s.Earlier, Earlier{Index: t.TempDir()})
	for name, text := range map[string]string{"old": "1", "edited": "mine", "empty": "", "dropped": "1", "new": "2", "unknown": "0"} {
		write(t, s.Dir+"/opt/"+name, text)
	}
	testenv.Check(t, s.Record())
	s.Earlier, s.KeepDropped = nil, true

	third := tree{"opt/old": reg("3"), "opt/edited": reg("3"), "opt/revoked": reg("1"), "opt/empty": reg("3"), "opt/new": reg("3"), "opt/unknown": reg("3")}
	wantHeld(t, boot(t, s, third), "opt/edited", "opt/unknown")
	wanted := tree{"opt/old": reg("3"), "opt/edited": reg("mine"), "opt/empty": reg("3"), "opt/new": reg("3"), "opt/unknown": reg("0"), "opt/dropped": reg("1")}
	want(t, s.Dir, wanted)
	s.KeepDropped = false
	boot(t, s, third)
	delete(wanted, "opt/dropped")
	want(t, s.Dir, wanted)
}

func TestDamagedOriginsLoseNothing(t *testing.T) {
	s := newShared(t)
	boot(t, s, tree{"opt/f": reg("1")})
	write(t, s.Records+"/origins.gz", "noise")
	wantHeld(t, boot(t, s, tree{"opt/f": reg("2"), "opt/g": reg("2")}), "opt/f")
	want(t, s.Dir, tree{"opt/f": reg("1"), "opt/g": reg("2")})
}

func TestSetuidBitOutlastsACutInAChangeOfOwner(t *testing.T) {
	image := func(owner int) tree { return tree{"opt/tool": {Kind: 'f', Text: "image", Mode: 0o4755, Owner: owner}} }
	for text, owner := range map[string]int{"image": 6, "mine": 5} {
		for steps := 1; steps <= 2; steps++ {
			s := newShared(t)
			boot(t, s, image(5))
			write(t, s.Dir+"/opt/tool", text)
			cutShort(t, s, steps, image(6))
			boot(t, s, image(6))
			want(t, s.Dir, tree{"opt/tool": {Kind: 'f', Text: text, Mode: 0o4755, Owner: owner}})
		}
	}
}

// BenchmarkMergeShared is the same merge on nodes with more and more files of
// their own, half of them in one directory that the image has too.
func BenchmarkMergeShared(b *testing.B) {
	testenv.NeedRoot(b)
	s, images, made := newShared(b), []Image{{"/var": b.TempDir()}, {"/var": b.TempDir()}}, 0
	for version, image := range images {
		for i := range 300 {
			write(b, image["/var"]+"/lib/app"+strconv.Itoa(i%30)+"/"+strconv.Itoa(i), strconv.Itoa(version))
		}
	}
	for _, count := range []int{0, 1_000_000} {
		for ; made < count; made++ {
			write(b, s.Dir+"/var/lib/"+[]string{"app0/", "own/" + strconv.Itoa(made/2000) + "/"}[made%2]+"own"+strconv.Itoa(made), "")
		}
		testenv.Check(b, os.MkdirAll(s.Dir, 0o755))
		testenv.Check(b, record.SyncFS(s.Dir))
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			for b.Loop() {
				slices.Reverse(images)
				_, err := s.Merge(images[0])
				testenv.Check(b, err)
			}
		})
	}
}
