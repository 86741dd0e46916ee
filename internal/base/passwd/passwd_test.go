package passwd

import (
	"slices"
	"strings"
	"testing"
)

func TestAccountsSkipsOtherLines(t *testing.T) {
	table := Accounts("# a:b:c:d\n\nwheel:x:10:ann,,bob\r\n+nis:::\n-gone:::\n:x:1:\nshort:x\nwheel:x:11:\nodd:x:-1:", 4)
	if want := "wheel:x:10:ann,,bob\nwheel:x:11:\nodd:x:-1:\n"; table.String() != want {
		t.Fatalf("got %q, want %q", table, want)
	}
	wheel := table.Find("wheel")
	if id, ok := wheel.Number(ID); id != 10 || !ok || !slices.Equal(wheel.List(Members), []string{"ann", "bob"}) {
		t.Errorf("the first line of wheel does not count: got %q", wheel)
	}
	if _, ok := table.Find("odd").Number(ID); ok {
		t.Error("-1 counts as an id")
	}
	if missing := table.Find("short"); missing != nil || missing.Field(ID) != "" {
		t.Errorf("a short line gave %q", missing)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("root:x:0:0:root:/root:/bin/sh\n# note\n+\n", uint8(7))
	f.Add("a:1\r\n:::\n\na:2", uint8(0))
	f.Fuzz(func(t *testing.T, text string, field uint8) {
		n := int(field % 10)
		for line := range strings.SplitSeq(text, "\n") {
			e := Parse(line)
			if e.Set(n, e.Field(n)); e.String() != line {
				t.Errorf("%q has become %q", line, e)
			}
		}
		table := Accounts(text, n)
		for _, e := range table {
			if len(e) < n || !IsName(e[Name]) || table.Find(e[Name]) == nil || !strings.Contains(text, e.String()) {
				t.Errorf("%q is no account of %q", e, text)
			}
		}
		if again := Accounts(table.String(), n); !slices.EqualFunc(table, again, slices.Equal) {
			t.Errorf("%q reads back as %q", table, again)
		}
	})
}
