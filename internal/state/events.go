package state

// EventKind says what happened. It is stored, so a released value never changes.
type EventKind string

// The events of the history.
const (
	EventAdopted    EventKind = "adopted"
	EventArmed      EventKind = "armed"
	EventCancelled  EventKind = "cancelled"
	EventConfirmed  EventKind = "confirmed"
	EventDamaged    EventKind = "damaged"
	EventDisarmed   EventKind = "disarmed"
	EventDropped    EventKind = "dropped"
	EventFailed     EventKind = "failed"
	EventFinished   EventKind = "finished"
	EventHookFailed EventKind = "hook-failed"
	EventInstalled  EventKind = "installed"
	EventNotReset   EventKind = "not-reset"
	EventPutBack    EventKind = "put-back"
	EventRefused    EventKind = "refused"
	EventRepaired   EventKind = "repaired"
	EventReset      EventKind = "reset"
	EventResetArmed EventKind = "reset-armed"
	EventRestored   EventKind = "restored"
	EventRolledBack EventKind = "rolled-back"
	EventStaged     EventKind = "staged"
)
