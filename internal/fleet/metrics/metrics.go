// Package metrics shows the agent's last report to Prometheus, over HTTP or
// through node_exporter's textfile collector.
package metrics

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/osupgrade/osupgrade/internal/base/text"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

// Sample holds the values of all metrics.
type Sample struct {
	reboot.Status
	// For is what the agent waits for.
	For string
	// Pending is the time since which a reboot has been due, or zero.
	Pending   time.Time
	Faults    int
	BadConfig bool
	// HeldBack counts the paths that are held back. SetAside counts the copies that are set aside.
	HeldBack, SetAside int
}

// Exporter publishes nothing until it is configured to.
type Exporter struct {
	sample   atomic.Pointer[Sample]
	textfile string
	written  *Sample
	listen   string
	server   *http.Server
}

// Configure starts, moves or stops the publishing.
func (e *Exporter) Configure(c config.Metrics) error {
	if c.Textfile != e.textfile {
		e.textfile, e.written = c.Textfile, nil
	}
	if c.Listen == e.listen {
		return nil
	}
	if err := e.Close(); err != nil || c.Listen == "" {
		return err
	}
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("metrics.listen: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(e, promhttp.HandlerOpts{DisableCompression: true}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	e.listen, e.server = c.Listen, server
	go func() { _ = server.Serve(listener) }() // it ends when it is closed
	return nil
}

// Set replaces the sample.
func (e *Exporter) Set(s Sample) error {
	e.sample.Store(&s)
	if e.textfile == "" || e.written != nil && *e.written == s {
		return nil
	}
	if err := prometheus.WriteToTextfile(e.textfile, e); err != nil {
		return fmt.Errorf("metrics.textfile: %w", err)
	}
	e.written = &s
	return nil
}

// Close stops listening.
func (e *Exporter) Close() error {
	server := e.server
	e.listen, e.server = "", nil
	if server == nil {
		return nil
	}
	if err := server.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// Gather builds the metrics on each scrape, because the sample decides which of them exist.
func (e *Exporter) Gather() ([]*dto.MetricFamily, error) {
	s := e.sample.Load()
	if s == nil {
		return nil, nil
	}
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		for key, value := range labels {
			labels[key] = text.Clip(text.Line(value), 300)
		}
		promauto.With(registry).NewGauge(prometheus.GaugeOpts{Name: "osupgrade_" + name, Help: help, ConstLabels: labels}).Set(value)
	}
	stamp := func(name, help string, t time.Time, labels prometheus.Labels) {
		if !t.IsZero() {
			gauge(name+"_timestamp_seconds", help, float64(t.Unix()), labels)
		}
	}
	gauge("info", "The running system, and the one that is staged or armed.", 1,
		prometheus.Labels{"version": s.Version, "digest": s.Digest, "next_version": s.NextVersion})
	for _, state := range states {
		gauge("state", "1 for the state that the agent is in.", oneIf(state == s.State), prometheus.Labels{"state": string(state)})
	}
	if s.Reason != "" {
		stamp("waiting_since", "When the agent began to wait.", s.Since, prometheus.Labels{"reason": string(s.Reason)})
		gauge("waiting_info", "What the agent waits for.", 1, prometheus.Labels{"reason": string(s.Reason), "detail": s.For})
	}
	stamp("pending_since", "Since when a reboot has been due or under way.", s.Pending, nil)
	stamp("last_check", "When the tracked image was last resolved.", s.Checked, nil)
	gauge("faults", "The faults that osupgrade status lists.", float64(s.Faults), nil)
	gauge("held_back_paths", "The paths at which the node's version stays although the image's has changed.", float64(s.HeldBack), nil)
	gauge("set_aside", "What osupgrade status lists as set aside.", float64(s.SetAside), nil)
	gauge("config_valid", "0 if the last configuration read was refused.", oneIf(!s.BadConfig), nil)
	return registry.Gather()
}

var states = []reboot.State{
	reboot.Idle, reboot.Paused, reboot.Staging, reboot.Waiting, reboot.Draining,
	reboot.Rebooting, reboot.Confirming, reboot.RolledBack, reboot.Failing,
}

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
