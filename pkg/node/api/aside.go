package api

// Aside is something of the node's that has had to make way. It stays until somebody drops it.
type Aside struct {
	// Name is such as "restore-2". For a whole /etc it is the number of its deployment, with "-2" and so on if that is taken.
	Name string `json:"name"`
	// Path is below the data partition.
	Path  string     `json:"path"`
	Cause AsideCause `json:"cause"`
	// Paths counts the node's paths that it holds, each with all below it. It is zero for a whole /etc or state.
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
		return "this node's version of what a boot replaced"
	case AsideUndo:
		return "this node's version of what an undo replaced"
	}
	return "this node's version of what restore replaced"
}
