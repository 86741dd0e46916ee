package merge

import (
	"fmt"
	"strings"
	"testing"
)

func BenchmarkMergeMembers(b *testing.B) {
	for _, count := range []int{5000, 50000} {
		var list strings.Builder
		for i := range count {
			fmt.Fprintf(&list, "user%d,", i)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for base := list.String(); b.Loop(); {
				if got, _ := mergeMembers(base, base+"mine", base+"theirs"); got != base+"mine,theirs" {
					b.Fatal("the members are not merged")
				}
			}
		})
	}
}
