package api

// Level says how much a finding matters.
type Level string

// A fault keeps the node from upgrading or from falling back. A warning does not.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Finding is the answer of one of doctor's checks.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// Verdict is how one deployment compares with its index.
type Verdict struct {
	ID      int    `json:"id"`
	Version string `json:"version"`
	OK      bool   `json:"ok"`
	// Error says why it cannot boot, or cannot be compared.
	Error       string       `json:"error,omitempty"`
	Differences []Difference `json:"differences"`
}

// Difference is one path where a deployment differs from its index.
type Difference struct {
	Path string `json:"path"`
	// Kind is "changed", "missing" or "extra".
	Kind   string `json:"kind"`
	Detail string `json:"detail,omitempty"`
}
