package partition

import (
	"context"
	"errors"
	"os/exec"
	"regexp"
	"strings"

	"github.com/osupgrade/osupgrade/internal/base/tool"
)

// Check runs e2fsck on an unmounted filesystem, after repairing a torn superblock. Unless thorough, it makes only
// the repairs that are safe to make unattended.
func (f Filesystem) Check(ctx context.Context, thorough bool) error {
	device, _, err := f.device.Open()
	if err != nil {
		return err
	}
	if repaired, err := f.RepairSuperblock(ctx); repaired || err != nil && (!thorough || !CheckGaveUp(err)) {
		return err
	}
	mode := "-p"
	if thorough {
		mode = "-fy"
	}
	_, err = e2fsck(ctx, mode, device)
	return err
}

// CheckGaveUp reports whether e2fsck ran and could not repair the filesystem, as opposed to failing to run.
func CheckGaveUp(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.Exited()
}

// Losses lists, in e2fsck's words, the repairs in which a thorough Check would delete or truncate a file. It first
// makes the safe repairs, because e2fsck must replay the journal to find out.
func (f Filesystem) Losses(ctx context.Context) ([]string, error) {
	device, _, err := f.device.Open()
	if err != nil {
		return nil, err
	}
	if err := f.Check(ctx, false); err != nil && !CheckGaveUp(err) {
		return nil, err
	}
	report, err := e2fsck(ctx, "-fn", device)
	if err != nil && !CheckGaveUp(err) {
		return nil, err
	}
	return destructiveRepairs(report), nil
}

// e2fsck ends each problem with a question. These are the destructive ones. The others only correct counts, or
// move files to lost+found.
var destructiveQuestion = regexp.MustCompile(`(?:^|\s)(?:Clear|Clear inode|Truncate|Delete file|Salvage|Unlink|Relocate)\? no$`)

func destructiveRepairs(report string) (repairs []string) {
	for problem := range strings.SplitSeq(report, "\n\n") {
		if problem = strings.TrimSpace(problem); destructiveQuestion.MatchString(problem) {
			lines := strings.Split(strings.TrimSuffix(problem, " no"), "\n")
			for len(lines) > 1 && (strings.HasPrefix(lines[0], "Pass ") || strings.HasPrefix(lines[0], "e2fsck ")) {
				lines = lines[1:]
			}
			repairs = append(repairs, strings.Join(strings.Fields(strings.Join(lines, " ")), " "))
		}
	}
	return repairs
}

func e2fsck(ctx context.Context, mode, device string) (report string, err error) {
	report, err = tool.E2fsck.Run(ctx, mode, device)
	// An exit code below 4 means that all errors were corrected.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 && exit.ExitCode() < 4 {
		return report, nil
	}
	return report, err
}
