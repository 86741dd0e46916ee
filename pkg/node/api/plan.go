package api

// Plan describes what adopt, adopt --undo, adopt --finish or reset would do.
type Plan struct {
	// OldSystem is the name of what the machine ran before. A reset leaves it empty.
	OldSystem string `json:"oldSystem"`
	// Root describes the root filesystem. Hook is the only file of the old system that is changed. Counter is the
	// directory where GRUB counts tries.
	Root       string   `json:"root,omitempty"`
	Hook       string   `json:"hook,omitempty"`
	Counter    string   `json:"counter,omitempty"`
	KernelArgs []string `json:"kernelArgs,omitempty"`

	// Accounts and Carried are copied. Shared is used in place, and Left stays with the old system.
	Accounts []string `json:"accounts,omitempty"`
	Carried  []string `json:"carried,omitempty"`
	Shared   []string `json:"shared,omitempty"`
	Left     []string `json:"left,omitempty"`
	// Deleted lists the image's files that the node does not get, because the old system had deleted them.
	Deleted []string `json:"deleted,omitempty"`
	// Data lists the places outside /etc that hold files of the machine's own and are not shared, the most at risk first.
	Data []Data `json:"data,omitempty"`
	// LeftServices run on the old system, and will not on the node.
	LeftServices []string `json:"leftServices,omitempty"`
	// Command is the command line that shares all data that is unsettled.
	Command string `json:"command,omitempty"`
	// Mounts are lines of the old fstab that the node gets.
	Mounts []string `json:"mounts,omitempty"`
	// Network says how the image will be configured for the network. Awaits lists what must work again before the
	// image is confirmed.
	Network string   `json:"network,omitempty"`
	Awaits  []string `json:"awaits,omitempty"`
	Space   []Space  `json:"space,omitempty"`

	// Deletes and Keeps are totals by directory. Files names each file that adopt --finish deletes.
	Deletes []Portion `json:"deletes,omitempty"`
	Keeps   []Portion `json:"keeps,omitempty"`
	Files   []string  `json:"files,omitempty"`
	// Reverts lists the changes to /etc that a reset takes back.
	Reverts []Change `json:"reverts,omitempty"`

	Warnings []string `json:"warnings,omitempty"`
	// Obstacles lists every reason why the command would fail here. If there is any, nothing is done.
	Obstacles []Obstacle `json:"obstacles,omitempty"`
}

// Data is a file or a directory of an old system, and what becomes of it.
type Data struct {
	Portion
	// UsedBy names the running services, and the carried files, that refer to it.
	UsedBy []string `json:"usedBy,omitempty"`
	Fate   Fate     `json:"fate"`
}

// Fate says what an adoption does with some data.
type Fate string

const (
	// FateUnsettled is an obstacle, until the data is shared, carried or left.
	FateUnsettled Fate = "unsettled"
	// FateCarried is copied at the next boot.
	FateCarried Fate = "carried"
	// FateLeft stays with the old system.
	FateLeft Fate = "left"
)

// Space compares what is needed on a filesystem with what is free, in bytes. Free excludes the Reserve, which must
// stay free.
type Space struct {
	Path    string `json:"path"`
	Need    int64  `json:"need"`
	Free    int64  `json:"free"`
	Reserve int64  `json:"reserve"`
}

// Portion is some of the files below a directory.
type Portion struct {
	Path  string `json:"path"`
	Files int    `json:"files"`
	Bytes int64  `json:"bytes"`
}

// Obstacle is one reason why a plan cannot be carried out. Reason has the same values as in a Result.
type Obstacle struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
