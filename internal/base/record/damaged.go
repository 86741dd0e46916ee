package record

import (
	"errors"
	"io/fs"
	"os"
	"strconv"

	"github.com/sirupsen/logrus"
)

// KeepDamaged keeps a damaged file that is about to be replaced, under a name such as PATH.damaged-1. A person may
// want to read it, or may have edited it. If this fails, the repair goes on.
func KeepDamaged(path string) {
	err := fs.ErrExist
	for n := 1; errors.Is(err, fs.ErrExist); n++ {
		err = os.Link(path, path+".damaged-"+strconv.Itoa(n))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		logrus.Warnf("cannot keep a copy of the damaged file: %v", err)
	}
}
