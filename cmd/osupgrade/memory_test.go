package main

import "testing"

func TestOnlyUnwrittenFileMappingsAreReleased(t *testing.T) {
	mapping := func(head, anonymous string) string {
		return head + "\nSize:   8 kB\nPss_Dirty:   0 kB\nAnonymous:   " + anonymous + " kB\nSwap:   0 kB\nVmFlags: rd mr\n"
	}
	found := unwrittenMapping.FindAllStringSubmatch(
		mapping("1000-2000 r--p 00001000 fe:00 12   /relocated", "4")+
			mapping("2000-3000 r-xp 00000000 fe:00 12   /code", "0")+
			mapping("3000-4000 rw-p 00002000 fe:00 12   /data", "0")+
			mapping("4000-5000 r--p 00000000 00:00 0    [vvar]", "0")+
			mapping("5000-6000 r--p 00003000 fe:00 12   /relocated too", "40")+
			mapping("c000-d000 r--p 00004000 fe:00 12   /constants", "0"), -1)
	if len(found) != 2 || found[0][1] != "2000" || found[1][2] != "d000" {
		t.Errorf("got %q", found)
	}
}
