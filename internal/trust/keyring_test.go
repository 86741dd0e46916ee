package trust

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"

	"github.com/osupgrade/osupgrade/internal/testkit/testenv"
)

func armoured(tb testing.TB, content []byte) string {
	var b strings.Builder
	w, err := armor.Encode(&b, openpgp.PublicKeyType, map[string]string{"Comment": "test"})
	testenv.Check(tb, err)
	_, err = w.Write(content)
	testenv.Check(tb, err)
	testenv.Check(tb, w.Close())
	return b.String()
}

func TestEveryBlockOfAKeyFileCounts(t *testing.T) {
	a, b := armoured(t, []byte("first")), armoured(t, []byte("second"))
	for file, want := range map[string]string{
		a + "\n" + b + "\n":           "firstsecond",
		a + b:                         "firstsecond",
		"\ufeff" + a + "\n\ufeff" + b: "firstsecond",
		strings.ReplaceAll("pub 2030\n"+a+"\n\npub 2031\n"+b, "\n", "\r\n"): "firstsecond",
		"# " + strings.ReplaceAll(a, "\n", "\n# ") + "\n" + b:               "second",
		a + "\n" + b[:60]:                                "key 2 is damaged",
		a[:strings.LastIndex(a, "\n")+1] + b:             "key 1 is damaged",
		a + "\n" + strings.Replace(b, "c2Vj", "c!Vj", 1): "key 2 is damaged",
	} {
		got, err := binaryKeyring([]byte(file))
		if err == nil && string(got) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, %v; want %q from\n%s", got, err, want, file)
		}
	}
}

func FuzzKeyring(f *testing.F) {
	f.Add([]byte("first"), []byte("second"), "pub 2030\n")
	f.Add([]byte{0x99, 0}, []byte{}, "-----BEGIN PGP PUBLIC KEY BLOCK-----\n")
	f.Fuzz(func(t *testing.T, a, b []byte, between string) {
		got, err := binaryKeyring([]byte(armoured(t, a) + between + "\n" + armoured(t, b)))
		if !strings.Contains(between, "-----BEGIN") && (err != nil || !bytes.Equal(got, append(bytes.Clone(a), b...))) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
