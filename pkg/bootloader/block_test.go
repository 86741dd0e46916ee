package bootloader

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestGRUBsOwnToolAgrees(t *testing.T) {
	boot := t.TempDir()
	g, env := At(boot), filepath.Join(boot, "grub", envName)
	testenv.Check(t, g.Set(Order{Good: []int{3, 1}, Trial: 4, Tries: 2}))
	testenv.Run(t, "grub-editenv", env, "set", "tries=1", "later=a\\b\nc")
	order, err := g.Order()
	if err != nil || !slices.Equal(order.Good, []int{3, 1}) || order.Trial != 4 || order.Tries != 1 {
		t.Fatalf("read %+v, %v", order, err)
	}
	before, err := os.Stat(env)
	testenv.Check(t, err)
	testenv.Check(t, g.Set(Order{Good: []int{4, 3}}))
	if list := testenv.Run(t, "grub-editenv", env, "list"); !strings.Contains(list, "good=4 3\ntrial=\n") || !strings.Contains(list, "later=a\\b\nc\n") {
		t.Errorf("GRUB reads %q", list)
	}
	if after, err := os.Stat(env); err != nil || !os.SameFile(before, after) {
		t.Errorf("grubenv was not overwritten in place: %v", err)
	}
}

func FuzzBlock(f *testing.F) {
	f.Add("good=2 1\ntrial=3\ntries=2\nend=1\n####")
	f.Add("a=x\\\ny\\\\\n# note\nend=1\n")
	f.Add("good=-1\ntries=99\nend=1\ncut")
	f.Fuzz(func(t *testing.T, body string) {
		data := []byte(blockSignature + body)
		if order, err := parseOrder(data); err == nil && (len(order.Good) == 0 || order.Tries < 0 || order.Tries > 9) {
			t.Fatalf("accepted %+v", order)
		}
		b, err := parseBlock(data)
		if err != nil {
			return
		}
		size := 2*len(data) + 16
		encoded, err := b.encode(size, size)
		testenv.Check(t, err)
		again, err := parseBlock(encoded)
		testenv.Check(t, err)
		for _, v := range b {
			if again.get(v.name) != v.value {
				t.Errorf("%q was %q and is %q", v.name, v.value, again.get(v.name))
			}
		}
	})
}
