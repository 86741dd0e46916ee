package rig

import (
	"fmt"
	"hash/crc32"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// GRUBView is a disk as GRUB's own drivers read it, with no help from osupgrade
// or Linux. tests/grub holds its choice against that of a real boot.
type GRUBView struct {
	Entries map[int]Entry
	// listed is the trial, if it has tries left, and then the good ones.
	listed []int
}

// Entry is a deployment that grub.cfg would find.
type Entry struct {
	Partition int
	// Dir is its root on that partition.
	Dir string
	// Complete is set if it has all its files, and Loads if they pass the checksums too.
	Complete, Loads bool
	Init            string
}

// GRUBView reads the disk.
func (d *Disk) GRUBView() GRUBView {
	d.tb.Helper()
	testenv.Need(d.tb, "grub-fstest")
	fstest := func(partition int, args ...string) string {
		out, _ := exec.Command("grub-fstest", append([]string{"--root", fmt.Sprint("loop0,gpt", partition), d.Path}, args...)...).Output()
		return string(out)
	}
	view := GRUBView{Entries: map[int]Entry{}}
	order := variables(fstest(3, "cat", "/grub/grubenv"))
	if order["good"] == "" {
		order = map[string]string{"good": variables(fstest(3, "cat", "/grub/grubenv.spare"))["good"]}
	}
	if order["tries"] == "0" {
		order["trial"] = ""
	}
	for _, word := range strings.Fields(order["trial"] + " " + order["good"]) {
		id, _ := strconv.Atoi(word)
		view.listed = append(view.listed, id)
	}
	places := []Entry{{Partition: 4}, {Partition: 5}}
	for _, name := range strings.Fields(fstest(4, "ls", "/deployments")) {
		places = append(places, Entry{Partition: 4, Dir: "/deployments/" + strings.TrimSuffix(name, "/")})
	}
	for _, e := range places {
		read := func(name string) string { return fstest(e.Partition, "cat", e.Dir+"/.osupgrade/"+name) }
		id, _ := strconv.Atoi(variables(read("entry"))["id"])
		if id == 0 {
			continue
		}
		kernel, initrd, sums := read("vmlinuz"), read("initrd"), read("checksums")
		e.Init = read("osupgrade")
		e.Complete = e.Init != "" && kernel != "" && initrd != ""
		e.Loads = e.Complete && (sums == "" ||
			sums == fmt.Sprintf("%08x  vmlinuz\n%08x  initrd\n", crc32.ChecksumIEEE([]byte(kernel)), crc32.ChecksumIEEE([]byte(initrd))))
		view.Entries[id] = e
	}
	return view
}

var assignment = regexp.MustCompile(`(?m)^(\w+)=(.*)$`)

// variables gives none of a block that is damaged or cut.
func variables(block string) map[string]string {
	found := map[string]string{}
	if strings.HasPrefix(block, "# GRUB Environment Block\n") && strings.Contains(block, "\nend=1\n") {
		for _, match := range assignment.FindAllStringSubmatch(block, -1) {
			found[match[1]] = match[2]
		}
	}
	return found
}

// Choice is the deployment that grub.cfg would load, or 0.
func (v GRUBView) Choice() int {
	oldestFirst := slices.Sorted(maps.Keys(v.Entries))
	for _, id := range slices.Concat(v.listed, oldestFirst) {
		if v.Entries[id].Loads {
			return id
		}
	}
	for _, id := range oldestFirst {
		if v.Entries[id].Complete {
			return id
		}
	}
	return 0
}
