// Package testlock is a FleetLock server with one slot, on loopback.
package testlock

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// Server ends with the test.
type Server struct {
	*httptest.Server
	full   int
	mutex  sync.Mutex
	holder string
}

// Start takes the status for a full semaphore: airlock answers 500, and
// poseidon/fleetlock 423, which it also answers to somebody else's unlock.
func Start(tb testing.TB, full int) *Server {
	s := &Server{full: full}
	s.Server = httptest.NewServer(http.HandlerFunc(s.serve))
	tb.Cleanup(s.Close)
	return s
}

// Holder is the id that has the slot, or "".
func (s *Server) Holder() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.holder
}

// SetHolder gives the slot to id, or frees it for "".
func (s *Server) SetHolder(id string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.holder = id
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Client struct{ ID, Group string } `json:"client_params"`
	}
	err := json.NewDecoder(r.Body).Decode(&body)
	if err != nil || r.Method != http.MethodPost || r.Header.Get("fleet-lock-protocol") != "true" || body.Client.ID == "" || body.Client.Group == "" {
		http.Error(w, "not the FleetLock protocol", http.StatusBadRequest)
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	lock, another := r.URL.Path == "/v1/pre-reboot", s.holder != "" && s.holder != body.Client.ID
	switch {
	case !lock && r.URL.Path != "/v1/steady-state":
		http.NotFound(w, r)
	case another && (lock || s.full == http.StatusLocked):
		w.WriteHeader(s.full)
		fmt.Fprintf(w, `{"kind":"lock_held","value":"held by %s"}`, s.holder)
	case lock:
		s.holder = body.Client.ID
	case !another:
		s.holder = ""
	}
}
