package login

import (
	"slices"
	"testing"
)

func TestAccountsAreReadAsLibcReadsThem(t *testing.T) {
	all := parseAccounts(
		"  ann:x:1000:1000::/home/ann:\nann:x:0:0::/root:/bin/sh\ntypo:x:1o01:1001::/home/typo:/bin/sh\n",
		"ann:x:1000:\nwheel:x:10:ann\ntypo:x:1o:ann\n",
		"ann:!:1::::::\nann:$6$a-later-line-that-libc-ignores:1::::::\n")
	if len(all) != 1 {
		t.Fatalf("got %+v, want only ann", all)
	}
	if ann := all[0]; ann.Uid != 1000 || ann.Shell != "/bin/sh" || ann.hasPassword() || !slices.Equal(ann.groups, []string{"ann", "wheel"}) {
		t.Errorf("got %+v", ann)
	}
}
