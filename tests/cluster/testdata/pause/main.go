// Command pause holds a pod's namespaces, since no such image can be pulled.
// Given the name of a file that exists, it runs for a while and then fails.
package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if len(os.Args) > 1 {
		if _, err := os.Stat(os.Args[1]); err == nil {
			time.Sleep(15 * time.Second)
			os.Exit(1)
		}
	}
	<-stop
}
