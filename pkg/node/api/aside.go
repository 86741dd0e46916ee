package api

// Aside is a saved copy of node files that were replaced or orphaned. It stays until somebody drops it.
type Aside struct {
	// Name identifies it, such as "restore-2". For a whole /etc it is the deployment's number, with a suffix such as
	// "-2" if that name is taken.
	Name string `json:"name"`
	// Path is relative to the data partition.
	Path  string     `json:"path"`
	Cause AsideCause `json:"cause"`
	// Paths counts the paths that it holds, where a directory counts as one. It is zero for a whole /etc or a whole
	// state.
	Paths int `json:"paths,omitempty"`
}

// AsideCause says why something was set aside.
type AsideCause string

// The causes. Expect more in later releases.
const (
	// AsideUnclaimed is an /etc whose deployment was lost or damaged.
	AsideUnclaimed AsideCause = "unclaimed"
	// AsideGivenUp is the /etc of a removed deployment, which has files that the /etc in use never had.
	AsideGivenUp AsideCause = "given-up"
	// AsideMerge, AsideRestore and AsideUndo are files that a boot, restore or restore --undo has replaced.
	AsideMerge   AsideCause = "merge"
	AsideRestore AsideCause = "restore"
	AsideUndo    AsideCause = "undo"
	// AsideReset is the fresh state of a reset that failed.
	AsideReset AsideCause = "reset"
)

// IsEtc reports whether it is a whole /etc.
func (a Aside) IsEtc() bool { return a.Cause == AsideUnclaimed || a.Cause == AsideGivenUp }

// Describe says what it is, for people.
func (a Aside) Describe() string {
	switch a.Cause {
	case AsideUnclaimed, AsideGivenUp:
		return "the /etc of deployment " + a.Name
	case AsideReset:
		return "the fresh state of a reset that failed"
	case AsideMerge:
		return "this node's version of what a boot or adopt replaced"
	case AsideUndo:
		return "this node's version of what an undo replaced"
	}
	return "this node's version of what restore replaced"
}
