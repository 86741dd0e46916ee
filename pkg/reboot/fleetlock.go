package reboot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/text"
)

// Some servers drain the node before they answer.
const fleetLockTimeout = 2 * time.Minute

// FleetLock takes its turn from a server of the FleetLock protocol.
type FleetLock struct {
	// URL is the server's base.
	URL string
	// ID names this node. If empty it is derived from the machine id as Zincati
	// does, which is how some servers find the Node to drain.
	ID string
	// Group is "default" if empty.
	Group string
}

func (f FleetLock) id() (string, error) {
	if f.ID != "" {
		return f.ID, nil
	}
	machineID, err := os.ReadFile("/etc/machine-id")
	if err != nil {
		return "", err
	}
	return zincatiID(string(machineID))
}

func zincatiID(machineID string) (string, error) {
	key, err := hex.DecodeString(strings.TrimSpace(machineID))
	if err != nil || len(key) != 16 {
		return "", errors.New("the machine id is not 32 hex digits")
	}
	// This is systemd's sd_id128_get_machine_app_specific.
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("\xde\x35\x10\x6b\x6e\xc2\x46\x88\xb6\x3a\xfd\xda\xa1\x56\x67\x9b"))
	id := mac.Sum(nil)[:16]
	id[6] = id[6]&0x0f | 0x40
	id[8] = id[8]&0x3f | 0x80
	return hex.EncodeToString(id), nil
}

// Acquire takes a slot.
func (f FleetLock) Acquire(ctx context.Context, _ Target) error {
	status, answer, err := f.post(ctx, "pre-reboot")
	if err != nil || status == http.StatusOK {
		return err
	}
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusBadRequest,
		http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		// Waiting does not fix these errors, so do not report them as a wait for the lock.
		return Waitf(ReasonOperator, "the FleetLock server to accept this node (%s): check its URL and the group", answer)
	}
	// The protocol has no status of its own for a full semaphore.
	return &Wait{Reason: ReasonLock, For: fmt.Sprintf("a slot in FleetLock group %s (%s)", f.group(), answer), Retry: 30 * time.Second}
}

// Reboot calls Now.
func (FleetLock) Reboot(ctx context.Context) error { return Now(ctx) }

// Report does nothing.
func (FleetLock) Report(context.Context, Status) error { return nil }

// Release returns the slot, except after FellBack: the server knows nothing of
// images, so keeping the slot is the one way to stop a bad one.
func (f FleetLock) Release(ctx context.Context, target Target, outcome Outcome) error {
	if outcome == FellBack {
		return Waitf(ReasonHeld, "`osupgrade repair --release`: %s failed here, and this node keeps its FleetLock slot so that no other tries it", target.Version)
	}
	status, answer, err := f.post(ctx, "steady-state")
	// The status Locked means that another node holds the slot, so there is nothing to release.
	if err != nil || status == http.StatusOK || status == http.StatusLocked {
		return err
	}
	return Waitf(ReasonOperator, "the FleetLock server to take its slot back (%s)", answer)
}

func (f FleetLock) group() string { return cmp.Or(f.Group, "default") }

func (f FleetLock) post(ctx context.Context, endpoint string) (status int, answer string, err error) {
	base, err := url.Parse(f.URL)
	if err != nil {
		return 0, "", errors.New("the FleetLock URL is malformed")
	}
	id, err := f.id()
	if err != nil {
		return 0, "", fmt.Errorf("%w: give the node a FleetLock id", err)
	}
	body, err := json.Marshal(map[string]map[string]string{"client_params": {"id": id, "group": f.group()}})
	if err != nil {
		return 0, "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, base.JoinPath("v1", endpoint).String(), bytes.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("fleet-lock-protocol", "true")
	request.Header.Set("Content-Type", "application/json")
	client := http.Client{Timeout: fleetLockTimeout, CheckRedirect: keepMethod}
	response, err := client.Do(request)
	if err != nil {
		// The outer error repeats the URL, whose user or query may be a secret.
		return 0, "", fmt.Errorf("FleetLock server %s: %w", base.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	return response.StatusCode, describeAnswer(response), nil
}

// keepMethod refuses a redirect that turns the POST into a GET. Otherwise the 200 of a login page would count as a
// granted slot.
func keepMethod(next *http.Request, earlier []*http.Request) error {
	if next.Method != http.MethodPost || len(earlier) > 5 {
		return http.ErrUseLastResponse
	}
	return nil
}

func describeAnswer(response *http.Response) string {
	// The status decides, so an unreadable body only makes the text shorter.
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	detail := strings.Join(strings.Fields(string(body)), " ")
	var problem struct{ Kind, Value string }
	if json.Unmarshal(body, &problem) == nil && problem.Kind != "" {
		detail = problem.Kind + ": " + problem.Value
	}
	answer := fmt.Sprintf("HTTP %d", response.StatusCode)
	if detail != "" {
		answer += ", " + text.Line(text.Clip(detail, 200))
	}
	return answer
}
