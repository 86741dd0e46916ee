package state

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/osupgrade/osupgrade/internal/deployment"
)

// Whatever is confirmed, failed and booted, online or off, no system runs before its
// first-boot hooks have, and no stage runs twice.
func TestHooksAreOwedOnce(t *testing.T) {
	for seed := range uint64(300) {
		random, s, ran := rand.New(rand.NewPCG(seed, 0)), &State{}, map[string]bool{}
		s.Install(s.Add(deployment.Info{ID: 1}, ""))
		for range 40 {
			switch trial, step := s.Find(s.Order.Trial), random.IntN(5); {
			case step == 0:
				s.Booted = 0
			case step == 1 && trial == nil && s.Phase(s.Current()) == Good:
				s.Arm(s.Add(deployment.Info{ID: s.LastID + 1, Parent: s.Current().Info.ID}, ""), Arming{})
			case step == 2 && trial != nil && (s.Booted == 0 || trial == s.Current()):
				s.Confirm(trial, "")
			case step == 3 && trial != nil:
				s.Fail(trial, Failure{Reason: Checks})
			case step == 4:
				s.Booted = s.Next().Info.ID
				s.Started()
				for _, stage := range []HookStage{AfterRollback, FirstBoot, AfterConfirm} {
					for run := s.DueHooks(stage); run != nil; run = s.DueHooks(stage) {
						u, key := run.Upgrade, fmt.Sprint(stage, run.Upgrade.To.ID)
						if ran[key] || u.From.ID >= u.To.ID || u.From.ID != 1 && !ran[fmt.Sprint(FirstBoot, u.From.ID)] && stage != AfterRollback {
							t.Fatalf("seed %d: %+v is owed after %v", seed, run, ran)
						}
						ran[key], run.Done = true, true
					}
				}
				if s.Booted != 1 && !ran[fmt.Sprint(FirstBoot, s.Booted)] {
					t.Fatalf("seed %d: deployment %d runs with no first-boot hooks, after %v", seed, s.Booted, ran)
				}
			}
		}
	}
}
