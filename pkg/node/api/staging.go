package api

import "time"

// Staging is an image that some run is writing to the node now.
type Staging struct {
	Image  string      `json:"image"`
	Digest string      `json:"digest"`
	Since  time.Time   `json:"since"`
	Step   StagingStep `json:"step"`
	// Done and Total count the bytes of the layers, while a step reads them.
	Done  int64 `json:"done,omitzero"`
	Total int64 `json:"total,omitzero"`
}

// StagingStep is the step that staging has reached.
type StagingStep string

// The steps, in their usual order. Expect more in later releases.
const (
	StepPreparing StagingStep = "preparing"
	StepReading   StagingStep = "reading"
	StepChecking  StagingStep = "checking"
	StepRemoving  StagingStep = "removing"
	StepWriting   StagingStep = "writing"
	StepPlacing   StagingStep = "placing"
	StepFinishing StagingStep = "finishing"
	StepFlushing  StagingStep = "flushing"
)

// Describe says what the step does, for people.
func (s StagingStep) Describe() string {
	switch s {
	case StepPreparing:
		return "finding what has to be fetched"
	case StepReading:
		return "reading the layers, to check the image before anything is removed"
	case StepChecking:
		return "checking the image"
	case StepRemoving:
		return "removing an older deployment to make room"
	case StepWriting:
		return "unpacking the layers"
	case StepPlacing:
		return "putting the files in place"
	case StepFinishing:
		return "checking the new system, and setting its owners and labels"
	case StepFlushing:
		return "flushing the new system to the disk"
	}
	return string(s)
}
