package version

import "testing"

func TestOrder(t *testing.T) {
	rising := []string{
		"0.9", "1.0.0-alpha", "1.0.0-beta.2", "1.0.0-rc1", "1.0.0-rc.2", "v1.0.0-RC10", "1.0.0",
		"1.9", "1.10~test", "1.10-3", "1.10-12", "1.10-20251231", "1.10-20260101", "1.10-1767225600", "1.10.1+build5", "2", "20260101", "99999999999999999999999",
	}
	for i, a := range rising {
		for j, b := range rising {
			if got := Older(a, b); got != (i < j) {
				t.Errorf("Older(%q, %q) = %v", a, b, got)
			}
		}
	}
}

func TestNoOrder(t *testing.T) {
	for _, pair := range [][2]string{
		{"", "1"}, {"stable", "testing"}, {"3fa9c1e", "91bc0de"}, {"1.0", "1.0.0"},
		{"1.0+a", "1.0+b"}, {"1.0-g1a2b", "1.0-g9c3d"}, {"1.0-blue", "1.0-green"},
		{"v1.4-9312047-head", "v1.4-1840265-head"}, {"9312047", "1840265"}, {"1.4-a931204", "1.4-a184026"}, {"1.4-3-g9312047", "1.4-3-g1840265"},
	} {
		if Older(pair[0], pair[1]) || Older(pair[1], pair[0]) {
			t.Errorf("%q were given an order", pair)
		}
	}
}

func FuzzOlder(f *testing.F) {
	f.Add("1.0-rc.1", "1.0~2")
	f.Fuzz(func(t *testing.T, a, b string) {
		if Older(a, b) && Older(b, a) {
			t.Errorf("%q and %q are each older than the other", a, b)
		}
	})
}
