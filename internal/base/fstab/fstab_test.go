package fstab_test

import (
	"slices"
	"testing"

	"github.com/osupgrade/osupgrade/internal/base/fstab"
)

const sample = `# /dev/sda1 /old ext4
  #/dev/sda2 /older ext4
lonely

LABEL=my\040data	/mnt/my\040data/  xfs  noauto,ro  0 2
/swap none swap
/srv/a /b none bind`

func TestParse(t *testing.T) {
	got := fstab.Parse(sample)
	want := []fstab.Entry{
		{Source: "LABEL=my data", Point: "/mnt/my data", Type: "xfs", Options: "noauto,ro", Dump: "0", Pass: "2"},
		{Source: "/swap", Point: "none", Type: "swap", Options: "defaults", Dump: "0", Pass: "0"},
		fstab.Bind("/srv/a", "/b"),
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
	if !got[0].Has("noauto") || got[0].Has("auto") {
		t.Error("an option must match whole")
	}
}

func FuzzAnEntryIsWrittenAsItWasRead(f *testing.F) {
	f.Add(sample)
	f.Add(`/dev/a\040b /mnt/\134040 ext4`)
	f.Add(`a\134040 /b\012c`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, e := range fstab.Parse(text) {
			if again := fstab.Parse(e.String()); len(again) != 1 || again[0] != e {
				t.Errorf("%q became %q", e, again)
			}
		}
	})
}
