package adopted

import (
	"errors"
	"os"
	"testing"

	"github.com/osupgrade/osupgrade/internal/persist"
	"github.com/osupgrade/osupgrade/internal/state"
	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

// storedRecords is in the form that every release reads and writes.
const storedRecords = `{
  "format": 1,
  "lastId": 2,
  "deployments": [
    {
      "info": {
        "format": 1,
        "id": 2,
        "parent": 1,
        "image": "example.com/os:2",
        "digest": "sha256:2",
        "configDigest": "sha256:c",
        "os": "debian",
        "version": "2",
        "kernel": "6",
        "init": "sbin/init",
        "adopted": true,
        "created": "2026-01-02T00:00:00Z"
      },
      "place": "osupgrade/deployments/2"
    },
    {
      "info": {
        "format": 1,
        "id": 1,
        "image": "",
        "digest": "",
        "configDigest": "",
        "os": "debian",
        "version": "Old",
        "kernel": "",
        "init": "",
        "created": "2026-01-01T00:00:00Z"
      },
      "place": "old",
      "confirmed": "2026-01-01T00:00:00Z",
      "fromALaterRelease": true
    }
  ]
}
`

func TestTheOldSystemIsStoredAmongTheDeploymentsButIsNone(t *testing.T) {
	from, to := persist.Boot(t.TempDir()), persist.Boot(t.TempDir())
	testenv.Check(t, errors.Join(os.Mkdir(from.Records(), 0o755), os.WriteFile(from.Records()+"/state.json", []byte(storedRecords), 0o644)))
	records, err := from.Load()
	testenv.Check(t, err)

	s := state.State{Records: records, Order: state.Order{Good: []int{2, state.OldID}}}
	if len(s.Deployments) != 1 || s.Old == nil || s.Find(state.OldID) != s.Old || s.Deployment(state.OldID) != nil {
		t.Fatalf("the deployments are %v, and the old system is %v", s.Deployments, s.Old)
	}
	if expendable := s.Expendable(); len(expendable) > 0 {
		t.Errorf("%v may be removed", expendable)
	}
	if s.Deployment(2).Note(state.Incomplete, os.ErrNotExist); s.Next() != s.Old {
		t.Errorf("with its deployment damaged, the machine starts %v", s.Next())
	}
	s.Deployment(2).Note(state.Whole, nil)

	testenv.Check(t, to.Save(s.Records))
	if saved, err := os.ReadFile(to.Records() + "/state.json"); string(saved) != storedRecords {
		t.Errorf("the records were saved as\n%s\n%v", saved, err)
	}
}
