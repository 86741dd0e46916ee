package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

const gigabit = 125e6

func BenchmarkGigabit(b *testing.B) {
	l := newLab(b)
	one, many, d := l.sliced(1, asGzip), l.sliced(16, asGzip), l.newDisk(diskSize)
	shared := newLimiter(gigabit)
	link := l.throttle(func() *rate.Limiter { return shared })
	results := l.race("A link of 1 Gbit/s", *rounds,
		l.download(link, one[0]),
		d.osupgrade("osupgrade, 1 gzip layer", l.through(link, l.push("1", one...))),
		d.osupgrade("osupgrade, 16 gzip layers", l.through(link, l.push("16", many...))))
	atMost("times the wire time, 1 layer", results[1].wall.Seconds()/(float64(sizeOf(one))/gigabit), 1.5)
	atMost("times the wire time, 16 layers", results[2].wall.Seconds()/(float64(sizeOf(many))/gigabit), 1.5)
}

func BenchmarkSlowConnections(b *testing.B) {
	l := newLab(b)
	one, d := l.sliced(1, asGzip), l.newDisk(diskSize)
	link := l.throttle(func() *rate.Limiter { return newLimiter(10e6) })
	image := l.through(link, l.push("1", one...))
	// The limiter sets this time, so once is enough.
	single := l.race("10 MB/s on each connection", 1, l.download(link, one[0]))
	results := l.race("The same link, with parallel ranges", *rounds, d.osupgrade("osupgrade", image))
	atLeast("times a single stream's speed", ratio(single[0].wall, results[0].wall), 5)
	atMost("peak MiB", mib(results[0].peak), 192)
}

// download is the least that a single stream can take.
func (l *lab) download(host string, blob *layer) contender {
	return contender{"(one stream, thrown away)", func() sample {
		busy, start := machineTime(l), time.Now()
		response, err := http.Get(fmt.Sprintf("http://%s/v2/os/blobs/%s", host, blob.Blob))
		check(l, err)
		defer response.Body.Close()
		if n, err := io.Copy(io.Discard, response.Body); n != blob.Length {
			l.Fatalf("got %d of %d bytes: %v", n, blob.Length, err)
		}
		return sample{wall: time.Since(start), machine: machineTime(l) - busy}
	}}
}

func (l *lab) through(host, image string) string {
	return host + strings.TrimPrefix(image, l.registry.Host)
}

// newLimiter allows a burst of 10 ms, which makes up for late wake-ups.
func newLimiter(bytesPerSecond float64) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(bytesPerSecond), int(bytesPerSecond/100))
}

// throttle relays to the registry, at the rate that each connection is given.
func (l *lab) throttle(limiter func() *rate.Limiter) (host string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(l, err)
	l.Cleanup(func() { check(l, listener.Close()) })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(client, limiter())
		}
	}()
	return listener.Addr().String()
}

func (l *lab) relay(client net.Conn, limiter *rate.Limiter) {
	defer client.Close()
	server, err := net.Dial("tcp", l.registry.Host)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	buffer := make([]byte, min(limiter.Burst()/2, 256<<10))
	for {
		n, err := server.Read(buffer)
		if err != nil || limiter.WaitN(l.Context(), n) != nil {
			return
		}
		if _, err := client.Write(buffer[:n]); err != nil {
			return
		}
	}
}
