package job

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
	"github.com/osupgrade/osupgrade/internal/testkit/testimage"
	"github.com/osupgrade/osupgrade/pkg/node/api"
	"github.com/osupgrade/osupgrade/pkg/reboot"
)

func prepare(r Request) Request {
	r.StageOnly = true
	return r
}

// later runs a pod beside the test, and checks that it has not ended by itself.
func (m *machine) later(r Request) <-chan Answer {
	answer := make(chan Answer, 1)
	go func() { answer <- m.pod(m.t.Context(), r) }()
	select {
	case a := <-answer:
		m.t.Fatalf("the job did not wait: %+v", a)
	case <-time.After(1500 * time.Millisecond):
	}
	return answer
}

func TestSuccessNeedsTheConfirmAndAMovingTagChangesNothing(t *testing.T) {
	m := newMachine(t)
	m.publish("latest", testimage.OS("2.0"))
	r := Request{ID: "plan/os/a", Tag: "latest"}

	m.want(prepare(r), 0, "staged")
	m.wantState(0, "2:staged *1:good")
	m.publish("latest", testimage.OS("3.0"))
	blobs := m.blobs.Load()
	m.want(r, 6, "reboot-pending")
	m.wantState(1, "*2:trial 1:good")
	if m.blobs.Load() != blobs {
		t.Error("there was a download after the drain")
	}
	m.wantQuietly(prepare(r), 0, "already-armed")

	m.Boot()
	answer := m.later(r)
	m.Confirm()
	if a := wantAnswer(t, <-answer, 0, "confirmed"); a.Result.Digest != testimage.OS("2.0").Digest(t) {
		t.Errorf("it followed the tag: %+v", a)
	}
	m.wantQuietly(prepare(r), 0, "confirmed")
	m.wantQuietly(r, 0, "confirmed")
	m.wantState(1, "*2:good 1:good")

	r.ID = "plan/os/b"
	if a := m.want(r, 6, "reboot-pending"); a.Result.Version != "3.0" {
		t.Errorf("a new request did not look the tag up: %+v", a)
	}
}

func TestAFallbackStaysAFailureUntilOneRetry(t *testing.T) {
	m := newMachine(t)
	r := Request{ID: "job/1", Image: m.publish("2.0", testimage.OS("2.0"))}
	m.want(r, 6, "reboot-pending")
	m.Boot()
	answer := m.later(r)
	m.fallBack()
	if a := wantAnswer(t, <-answer, 5, "failed-before"); !a.Back || !strings.Contains(a.Result.Message, "back on 1.0") {
		t.Errorf("it does not say what runs: %+v", a)
	}
	m.wantQuietly(prepare(r), 5, "failed-before")
	m.wantQuietly(r, 5, "failed-before")
	m.want(Request{ID: "job/2", Image: m.publish("alias", testimage.OS("2.0"))}, 5, "failed-before")
	_, err := m.Node.Prune(t.Context(), 1)
	testenv.Check(t, err)
	m.wantQuietly(r, 5, "failed-before")
	m.want(Request{ID: "job/3", Tag: "1.0"}, 0, "up-to-date")
	m.wantState(1, "*1:good")

	r.Retry = true
	m.want(prepare(r), 0, "staged")
	m.want(r, 6, "reboot-pending")
	m.fallBack()
	m.wantQuietly(r, 5, "failed-before")
	m.wantState(2, "3:failed:no-boot *1:good")
}

func TestRefusalsAreRememberedUntilAFlagLiftsThem(t *testing.T) {
	m := newMachine(t)
	iso := Request{Image: m.publish("iso", testimage.ISOCarrier(1<<20))}
	first := m.want(prepare(iso), 3, "iso-image")
	if again := m.wantQuietly(iso, 3, "iso-image"); again.Result.Message != first.Result.Message {
		t.Errorf("the reason changed from %+v to %+v", first, again)
	}
	old := Request{Image: m.publish("0.9", testimage.OS("0.9"))}
	m.want(old, 3, "downgrade")
	m.wantQuietly(old, 3, "downgrade")
	m.wantState(0, "*1:good")
	old.AllowDowngrade = true
	m.want(old, 6, "reboot-pending")
}

func TestAnEvictedPodCostsNeitherTheDownloadNorAReboot(t *testing.T) {
	m := newMachine(t)
	r := Request{ID: "job/1", Image: m.publish("2.0", testimage.OS("2.0"))}
	ctx, evict := context.WithCancel(t.Context())
	gone := make(chan struct{})
	release := sync.OnceFunc(func() { close(gone) })
	defer release()
	m.onBlob.Store(new(func() { evict(); <-gone }))
	wantAnswer(t, m.pod(ctx, r), 4, "interrupted")

	next := m.later(prepare(r))
	release()
	wantAnswer(t, <-next, 0, "staged")
	m.wantState(0, "2:staged *1:good")
	blobs := m.blobs.Load()
	m.want(r, 6, "reboot-pending")
	if m.blobs.Load() != blobs {
		t.Error("it downloaded again")
	}
}

func TestNothingRebootsBehindAnInhibitorOrWithoutARecord(t *testing.T) {
	m := newMachine(t)
	r := Request{Image: m.publish("2.0", testimage.OS("2.0"))}
	records, now := m.worker.Records, m.worker.Reboot
	m.worker.Records = filepath.Join(records, "missing")
	m.want(r, 1, "error")
	m.wantState(0, "*1:good")

	m.worker.Records = records
	m.worker.Reboot = func(context.Context) error { return reboot.Waitf(reboot.ReasonInhibitor, "a backup") }
	if a := m.want(r, 6, string(reboot.ReasonInhibitor)); !strings.Contains(a.Result.Message, "a backup") {
		t.Errorf("the inhibitor is not named: %+v", a)
	}
	m.worker.Reboot = now
	m.want(r, 6, "reboot-pending")
	m.wantState(1, "*2:trial 1:good")
}

func TestTheVerdictOutlivesLostMemoryAndBadConfiguration(t *testing.T) {
	m := newMachine(t)
	r := Request{ID: "job/1", Image: m.publish("2.0", testimage.OS("2.0"))}
	m.want(r, 6, "reboot-pending")
	m.Boot()
	m.Confirm()
	testenv.Check(t, os.WriteFile(filepath.Join(m.worker.Records, memoryFile), []byte("{"), 0o644))
	m.want(r, 0, "up-to-date")

	m.worker.Config = func() (config.Config, error) { return config.Config{}, fault.Usage.Errorf("bad-config", "a typo") }
	if a := m.wantQuietly(r, 0, "confirmed"); a.Result.Outcome != api.Confirmed {
		t.Errorf("the outcome is %q", a.Result.Outcome)
	}
	m.wantQuietly(Request{Tag: "3.0"}, 2, "bad-config")

	_, err := m.Node.Rollback(t.Context(), 0)
	testenv.Check(t, err)
	m.Boot()
	m.wantQuietly(r, 5, "failed-before")
}
