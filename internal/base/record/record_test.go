package record

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type item struct {
	Name string  `json:"name"`
	Rest Unknown `json:",embed"`
}

type list struct {
	Format int     `json:"format"`
	Items  []item  `json:"items"`
	Rest   Unknown `json:",embed"`
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "r.json")
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestUnknownMembersSurviveARewrite(t *testing.T) {
	path := file(t, `{"format":1,"later":true,"items":[{"name":"a","deep":7}]}`)
	l, err := Load[list](path)
	if err != nil {
		t.Fatal(err)
	}
	l.Items = append([]item{{Name: "b\xff"}}, l.Items...)
	if err := Save(path, l); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(path)
	if !strings.Contains(string(got), `"later": true`) || !strings.Contains(string(got), "\"a\",\n      \"deep\": 7") {
		t.Errorf("lost a member:\n%s", got)
	}
}

func TestNewerIsToldFromDamaged(t *testing.T) {
	for content, newer := range map[string]bool{
		`{"format":2,"items":"reshaped"}`: true,
		`{"format":1,"items":`:            false,
		`{"format":1,"items":7}`:          false,
		`{}`:                              false,
		``:                                false,
	} {
		if _, err := Load[list](file(t, content)); errors.Is(err, ErrDamaged) == newer || errors.Is(err, ErrNewer) != newer {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestUnreadableIsNeitherDamagedNorAbsent(t *testing.T) {
	_, err := Load[list](t.TempDir()) // reading a directory fails, even for root
	if err == nil || errors.Is(err, ErrDamaged) || errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
