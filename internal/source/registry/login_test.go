package registry

import "testing"

func TestOnlyAMetadataAddressIsNoTokenService(t *testing.T) {
	for host, want := range map[string]bool{
		"auth.example": false, "10.1.2.3": false, "127.0.0.2": false, "fd12::1": false,
		"169.254.1.1": true, "::ffff:169.254.1.1": true, "fe80::1%eth0": true, "fd00:ec2::254": true,
	} {
		if got := isMetadataAddress(host); got != want {
			t.Errorf("%s: got %t", host, got)
		}
	}
}
