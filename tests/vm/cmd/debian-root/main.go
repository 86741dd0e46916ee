// Command debian-root builds the named Debian roots into the cache, and prints
// their paths.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/osupgrade/osupgrade/tests/vm/debian"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "debian-root:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, name := range names {
		i := slices.IndexFunc(debian.Recipes, func(r debian.Recipe) bool { return r.Name == name })
		if i < 0 {
			return fmt.Errorf("no recipe is named %q: tests/vm/debian has them", name)
		}
		path, err := debian.Recipes[i].Tar(ctx)
		if err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}
