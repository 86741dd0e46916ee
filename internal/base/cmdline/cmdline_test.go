package cmdline

import (
	"slices"
	"strings"
	"testing"
)

func TestSplit(t *testing.T) {
	got := Split(" ro\tdyndbg=\"file a/* +p\"  \"acpi_osi=Windows 2015\" open=\"to the end\n")
	want := []string{"ro", `dyndbg="file a/* +p"`, `"acpi_osi=Windows 2015"`, "open=\"to the end\n"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestUnquote(t *testing.T) {
	for arg, want := range map[string]string{
		`quiet`: "quiet", `a="b c"`: "a=b c", `"a=b c"`: "a=b c", `a=""`: "a=", `a="b=c"`: "a=b=c",
		`a b`: "", `a="b`: "", `a="b"c`: "", `a=b"c"`: "", `a=b="c d"`: "", `a"b"`: "", `a="b" c="d"`: "",
	} {
		if word, ok := Unquote(arg); ok != (want != "") || ok && word != want {
			t.Errorf("Unquote(%s) = %q, %v", arg, word, ok)
		}
	}
}

func FuzzSplit(f *testing.F) {
	f.Add(`a="b c" "d`)
	f.Fuzz(func(t *testing.T, line string) {
		args := Split(line)
		if again := Split(strings.Join(args, " ")); !slices.Equal(args, again) {
			t.Errorf("%q became %q", args, again)
		}
	})
}
