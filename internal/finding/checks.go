package finding

// Check names one of doctor's checks. Programs match on it, so a released name never changes.
type Check string

// The checks.
const (
	BootChain      Check = "boot-chain"
	BootCode       Check = "boot-code"
	BootFiles      Check = "boot-files"
	BootMenu       Check = "boot-menu"
	Clock          Check = "clock"
	Clone          Check = "clone"
	Config         Check = "config"
	Data           Check = "data"
	Disk           Check = "disk"
	Fallback       Check = "fallback"
	FirmwareKeys   Check = "firmware-keys"
	Health         Check = "health"
	HeldBack       Check = "held-back"
	Hooks          Check = "hooks"
	NextBoot       Check = "next-boot"
	PartitionTable Check = "partition-table"
	Persist        Check = "persist"
	Pool           Check = "pool"
	Required       Check = "required"
	RescueCopy     Check = "rescue-copy"
	Root           Check = "root"
	SetAside       Check = "set-aside"
	Stages         Check = "stages"
	System         Check = "system"
	Tools          Check = "tools"
	Trust          Check = "trust"
	Watchdog       Check = "watchdog"
)
