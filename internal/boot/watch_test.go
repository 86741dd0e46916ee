package boot

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func TestTheWatchSeesWhatAnyProgramMakes(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	testenv.Run(t, "sh", "-c", `cd "$0" && mkdir -p old/deep && touch old/kept old/moved`, dir)
	w, err := startWatch(dir)
	if err != nil {
		testenv.Missing(t, "fanotify: "+err.Error())
	}
	testenv.Run(t, "sh", "-c", `cd "$0" && mkdir -p new/below && touch new/below/file old/deep/file && mv old/moved renamed && echo more >>old/kept`, dir)
	made, err := w.end()
	testenv.Check(t, err)
	made = slices.DeleteFunc(made, func(path string) bool { return !strings.HasPrefix(path, dir+string(os.PathSeparator)) })
	if want := []string{dir + "/new", dir + "/old/deep/file", dir + "/renamed"}; !slices.Equal(made, want) {
		t.Errorf("it saw %q", made)
	}
}
