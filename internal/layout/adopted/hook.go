package adopted

import (
	"fmt"
	"strings"

	"github.com/osupgrade/osupgrade/internal/layout"
)

// hook is the block for custom.cfg. A survey has made sure that no path in it needs quoting.
//
// Its text must not change. After a fallback, an older release would report any other text as a fault, and write its
// own. Put new behaviour in the script that the block reads, which has a revision.
func (r Record) hook() string {
	boot, dir := r.bootVolume()
	lines := []string{"search --no-floppy --fs-uuid --set=osupgrade_device " + boot.UUID, `set osupgrade_top="($osupgrade_device)"`}
	if boot.Subvolume != "" {
		// With SUSE's btrfs_relative_path, GRUB starts paths at the subvolume by itself.
		lines = append(lines, fmt.Sprintf(`if [ -d "$osupgrade_top/%s%s/%s" ]; then set osupgrade_top="$osupgrade_top/%[1]s"; fi`, boot.Subvolume, dir, Ours))
	}
	lines = append(lines, fmt.Sprintf(`set osupgrade_boot="$osupgrade_top%s"`, dir))
	if r.Boot == nil {
		lines = append(lines, fmt.Sprintf(`set osupgrade_trees="$osupgrade_top/%s"`, layout.AdoptedTrees))
	}
	counter := "$osupgrade_boot/" + Ours + "/grub"
	if r.ESP != nil {
		lines = append(lines, "insmod part_gpt", "insmod part_msdos", "insmod fat", "search --no-floppy --fs-uuid --set=osupgrade_esp "+r.ESP.UUID)
		counter = "($osupgrade_esp)/" + Ours + "/grub"
	}
	lines = append(lines,
		fmt.Sprintf(`set osupgrade_menu="$osupgrade_boot/%s"`, r.Menu),
		fmt.Sprintf(`set osupgrade_entries="$osupgrade_boot/%s/entries"`, Ours),
		fmt.Sprintf(`set osupgrade_env="%s/grubenv"`, counter),
		fmt.Sprintf(`if [ -f "%s/grub.cfg" ]; then source "%[1]s/grub.cfg"; fi`, counter),
	)
	return `if [ -z "$osupgrade_skip" ]; then` + "\n\t" + strings.Join(lines, "\n\t") + "\nfi\n"
}
