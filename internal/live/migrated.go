package live

import "strconv"

// MigratedFile is where a deployment's first-boot hooks list the data directories that they have
// migrated. It is on the data partition, since a hook does not run again after a power cut.
func MigratedFile(deployment int) string {
	return Data + "/deployments/" + strconv.Itoa(deployment) + "/migrated"
}
