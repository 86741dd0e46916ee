package vm_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/tests/vm"
	"github.com/osupgrade/osupgrade/tests/vm/writelog"
)

// region is a stretch of the disk with one kind of block.
type region struct {
	kind       string
	start, end int64
}

// regions maps a disk. The first region that holds a place names it.
func regions(t *testing.T, disk string) []region {
	whole := func(kind string, p vm.Partition) region {
		start, size := p.Extent(t, disk)
		return region{kind, start, start + size}
	}
	boot, data := whole("boot", vm.Boot), whole("data", vm.Data)
	return slices.Concat(ext4Regions(t, disk, boot), ext4Regions(t, disk, data), []region{
		{"primary GPT", 0, 1 << 20}, whole("FAT", vm.ESP), {"slot or pool", boot.end, data.start}, {"backup GPT", data.end, 1 << 62},
	})
}

func ext4Regions(t *testing.T, disk string, partition region) (found []region) {
	device := fmt.Sprintf("%s?offset=%d", disk, partition.start)
	dump := testenv.Run(t, "dumpe2fs", device)
	number := func(text string) int64 { n, _ := strconv.ParseInt(text, 10, 64); return n }
	blockSize := number(regexp.MustCompile(`Block size: +(\d+)`).FindStringSubmatch(dump)[1])
	add := func(kind, pattern, text string) {
		for _, m := range regexp.MustCompile(pattern+`(\d+)(?:-(\d+))?`).FindAllStringSubmatch(text, -1) {
			first, last := number(m[1]), max(number(m[1]), number(m[2]))
			found = append(found, region{partition.kind + "'s " + kind, partition.start + first*blockSize, partition.start + (last+1)*blockSize})
		}
	}
	for _, kind := range []string{"superblock", "Group descriptors", "Block bitmap", "Inode bitmap", "Inode table"} {
		add(strings.ToLower(kind), kind+" at ", dump)
	}
	journal := testenv.Run(t, "debugfs", "-R", "stat <8>", device)
	for _, m := range regexp.MustCompile(`\(0-\d+\):\d+`).FindAllString(journal, 1) {
		add("journal superblock", ":", m)
	}
	add("journal", `\(\d+-\d+\):`, journal)
	return append(found, region{partition.kind + "'s files and directories", partition.start, partition.end})
}

// tornBlocks tears some writes of each kind of block that the log has. The epoch's earlier writes get
// to the disk, and then by turns the block's first changed sector, or all that follow it. Blocks in
// which one sector changes cannot tear, and are cut only where a kind has too few others.
func (rec *recording) tornBlocks(t *testing.T, r *rand.Rand, each int) (cuts []cut) {
	const blockSize, streamed = 4096, 256 << 10
	disk, err := os.Open(rec.installed)
	testenv.Check(t, err)
	defer disk.Close()
	places, latest := regions(t, strings.TrimSuffix(rec.installed, ".installed")), map[int64][]byte{}
	tears, singles := map[string][]cut{}, map[string][]cut{}
	for epoch, writes := range rec.epochs {
		for i, w := range writes {
			for at := w.Offset; at < w.Offset+w.Length && w.Length < streamed && !w.Discard; at = at&^(blockSize-1) + blockSize {
				block := w.Part(at, min(at&^(blockSize-1)+blockSize, w.Offset+w.Length))
				content, err := block.Content(rec.log)
				testenv.Check(t, err)
				changed := changedSectors(t, disk, latest, at, content)
				if changed == nil {
					continue
				}
				kind := "grubenv"
				if !bytes.HasPrefix(content, []byte("# GRUB Environment Block")) {
					kind = places[slices.IndexFunc(places, func(p region) bool { return changed[0] >= p.start && changed[0] < p.end })].kind
				}
				list, part := singles, w.Part(w.Offset, changed[0]+sector)
				if len(changed) > 1 {
					if list = tears; len(tears[kind])%2 == 1 {
						part = w.Part(changed[1], w.Offset+w.Length)
					}
				}
				list[kind] = append(list[kind], cut{epoch: epoch, partial: true, writes: slices.Concat(writes[:i], writelog.Epoch{part}), block: kind})
			}
		}
	}
	kinds := slices.Concat(slices.Collect(maps.Keys(tears)), slices.Collect(maps.Keys(singles)))
	slices.Sort(kinds)
	for _, kind := range slices.Compact(kinds) {
		t.Logf("%s: %d writes change several sectors of a block, and %d change one", kind, len(tears[kind]), len(singles[kind]))
		all := slices.Concat(shuffled(r, tears[kind]), shuffled(r, singles[kind]))
		cuts = append(cuts, all[:min(each, len(all))]...)
	}
	return cuts
}

// changedSectors gives the places of those that a write changes, and notes their content in latest.
func changedSectors(t *testing.T, disk *os.File, latest map[int64][]byte, at int64, content []byte) (changed []int64) {
	for now := range slices.Chunk(content, sector) {
		if latest[at] == nil {
			latest[at] = readAt(t, disk, at, sector)
		}
		if !bytes.Equal(latest[at], now) {
			changed = append(changed, at)
		}
		latest[at], at = now, at+sector
	}
	return changed
}

func shuffled(r *rand.Rand, cuts []cut) []cut {
	r.Shuffle(len(cuts), func(i, j int) { cuts[i], cuts[j] = cuts[j], cuts[i] })
	return cuts
}
