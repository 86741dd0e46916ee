package api

// Plan is what adopt would do to a machine, or what its undo or finish would, or a reset.
type Plan struct {
	// OldSystem is the name of what the machine ran before. A reset leaves it empty.
	OldSystem string `json:"oldSystem"`
	// Root says what the root filesystem is. Hook is the one file of the old system that is
	// changed, and Counter the directory where GRUB counts tries.
	Root       string   `json:"root,omitempty"`
	Hook       string   `json:"hook,omitempty"`
	Counter    string   `json:"counter,omitempty"`
	KernelArgs []string `json:"kernelArgs,omitempty"`

	// Accounts and Carried are copied. Shared is used in place, and Left stays with the old system.
	Accounts []string `json:"accounts,omitempty"`
	Carried  []string `json:"carried,omitempty"`
	Shared   []string `json:"shared,omitempty"`
	Left     []string `json:"left,omitempty"`
	// Mounts are lines of the old fstab that the node gets.
	Mounts []string `json:"mounts,omitempty"`
	// Network says how the image gets it, and Awaits what must be back before the image is confirmed.
	Network string   `json:"network,omitempty"`
	Awaits  []string `json:"awaits,omitempty"`
	Space   []Space  `json:"space,omitempty"`

	// Deletes and Keeps go by directory. Files names each that a finish deletes.
	Deletes []Portion `json:"deletes,omitempty"`
	Keeps   []Portion `json:"keeps,omitempty"`
	Files   []string  `json:"files,omitempty"`
	// Reverts lists the changes to /etc that a reset takes back.
	Reverts []Change `json:"reverts,omitempty"`

	Warnings []string `json:"warnings,omitempty"`
	// Obstacles has every reason why it would fail here. With any, nothing is done.
	Obstacles []Obstacle `json:"obstacles,omitempty"`
}

// Space is what a filesystem has to give, in bytes. Free does not count the Reserve, which stays.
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

// Obstacle has a Reason as a Result does.
type Obstacle struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
