package unpack

import (
	"os"
	"path/filepath"
	"testing"
)

type files = map[string]string

func TestNames(t *testing.T) {
	base := []item{dir("d"), file("d/old", "1"), dir("d/sub"), file("d/sub/old", "2"), file("keep", "3")}
	opaque, upper := file("d/.wh..wh..opq", ""), []item{file("d/new", "4"), file("d/sub/new", "5")}
	afterOpaque := files{"d": "/", "d/new": "4", "d/sub": "/", "d/sub/new": "5", "keep": "3"}
	merged := []item{file("usr/lib/a", "a"), symlink("lib", "usr/lib")}
	for name, c := range map[string]struct {
		layers [][]item
		want   files
	}{
		"opaque marker first": {[][]item{base, {opaque, upper[0], upper[1]}}, afterOpaque},
		"opaque marker last":  {[][]item{base, {upper[0], upper[1], opaque}}, afterOpaque},
		"opaque root":         {[][]item{base, {file("x", "x"), file(".wh..wh..opq", "")}}, files{"x": "x"}},
		"whiteout after its layer's directory": {
			[][]item{base, {upper[0], upper[1], file(".wh.d", "")}}, afterOpaque},
		"whiteout after its layer's file": {
			[][]item{{file("a", "1")}, {file("a", "2"), file(".wh.a", "")}}, files{"a": "2"}},
		"whiteout of a tree":  {[][]item{base, {file(".wh.d", "")}}, files{"keep": "3"}},
		"whiteout of nothing": {[][]item{{file("a", ""), file("no/.wh.x", "content"), file("a/.wh.x", "")}}, files{"a": ""}},
		"whiteout of a link":  {[][]item{merged, {file(".wh.lib", "")}}, files{"usr": "/", "usr/lib": "/", "usr/lib/a": "a"}},
		"aufs bookkeeping":    {[][]item{{dir(".wh..wh.plnk"), file(".wh..wh.plnk/1.2", "x")}}, files{}},
		"hard link outlives a replacement": {
			[][]item{{file("a", "old"), hardlink("b", "a")}, {file("a", "new")}}, files{"a": "new", "b": "old"}},
		"hard link outlives a whiteout": {
			[][]item{{file("a", "old"), hardlink("b", "a")}, {file(".wh.a", "")}}, files{"b": "old"}},
		"hard link to a lower layer, through a link": {
			[][]item{merged, {hardlink("b", "lib/a"), file(".wh.usr", "")}}, files{"b": "a", "lib": "->usr/lib"}},
		"hard link to itself": {[][]item{{file("a", "1"), hardlink("a", "a")}}, files{"a": "1"}},
		"relative link as a parent": {
			[][]item{merged, {file("lib/x", "x")}},
			files{"lib": "->usr/lib", "usr": "/", "usr/lib": "/", "usr/lib/a": "a", "usr/lib/x": "x"}},
		"absolute and dangling link as a parent": {
			[][]item{{symlink("var/run", "/run")}, {file("var/run/x", "x")}},
			files{"var": "/", "var/run": "->/run", "run": "/", "run/x": "x"}},
		"opaque directory replaces a link": {
			[][]item{merged, {dir("lib"), file("lib/.wh..wh..opq", ""), file("lib/x", "x")}},
			files{"lib": "/", "lib/x": "x", "usr": "/", "usr/lib": "/", "usr/lib/a": "a"}},
		"file replaces a link, not its target": {
			[][]item{{file("a", "1"), symlink("l", "a")}, {file("l", "2")}}, files{"a": "1", "l": "2"}},
		"file replaces a tree": {[][]item{base, {file("d", "f")}}, files{"d": "f", "keep": "3"}},
		"one path twice":       {[][]item{{file("a", "1"), file("./a", "2"), dir("b"), file("/b", "3")}}, files{"a": "2", "b": "3"}},
		"odd bytes":            {[][]item{{file("\xff\t\n\"\\é", "x"), symlink("l", "\x1b[2J")}}, files{"\xff\t\n\"\\é": "x", "l": "->\x1b[2J"}},
		"the stage's name":     {[][]item{{file(stagingName+"/0/1", "x")}}, files{}},
	} {
		t.Run(name, func(t *testing.T) {
			var layers []Layer
			for _, items := range c.layers {
				layers = append(layers, layer(t, items...))
			}
			tree, result := extract(t, Options{}, layers...)
			wantSame(t, c.want, contents(t, tree.Root))
			if result.Entries != len(c.want) {
				t.Errorf("counted %d entries", result.Entries)
			}
		})
	}
}

func TestNothingOutsideIsTouched(t *testing.T) {
	around := t.TempDir()
	root, outside := filepath.Join(around, "root"), filepath.Join(around, "outside")
	check(t, os.Mkdir(root, 0o755))
	check(t, os.Mkdir(outside, 0o755))
	secret := filepath.Join(outside, "secret")
	check(t, os.WriteFile(secret, []byte("secret"), 0o600))
	before := describe(t, outside, true)

	links := layer(t, symlink("abs", outside), symlink("rel", "../outside"), symlink("file", secret).owner(7, 7))
	extractIn(t, root, Options{}, links,
		layer(t, file("abs/.wh.secret", ""), file("rel/.wh..wh..opq", ""), file("../outside/.wh.secret", "")),
		layer(t, file("../outside/a", "a"), file("rel/b", "b"), file("abs/secret", "c"), file("file", "d"), dir("abs").mode(0)))
	got := contents(t, root)
	if got["outside/a"] != "a" || got["outside/b"] != "b" || got[secret[1:]] != "c" || got["file"] != "d" {
		t.Errorf("paths did not resolve inside the root: %v", got)
	}
	for _, target := range []string{secret, "../outside/secret", "abs/secret", "rel/secret"} {
		wantRefused(t, "bad-layer", "not a file of the image", links, layer(t, hardlink("stolen", target)))
	}
	wantSame(t, before, describe(t, outside, true))
}

func TestImpossibleNamesAreRefused(t *testing.T) {
	for words, items := range map[string][]item{
		`"d/.wh." is a whiteout of no name`:       {dir("d"), file("d/.wh.", "")},
		`"d/.wh.." is a whiteout of no name`:      {dir("d"), file("d/.wh..", "")},
		`".wh..." is a whiteout of no name`:       {file(".wh...", "")},
		"makes the root a symbolic link":          {symlink("..", "/")},
		`lies under "a", which is a file`:         {file("a", ""), file("a/b", "")},
		"too many levels of symbolic links":       {symlink("a", "b"), symlink("b", "a"), file("a/x", "")},
		"link to a whiteout":                      {symlink("a", ".wh.b"), file("a/x", "")},
		`hard link to "d", which is not a fi`:     {dir("d"), hardlink("a", "d")},
		"is a symbolic link with an empty target": {symlink("a", "")},
		"impossible owner":                        {file("a", "").owner(1<<32, 0)},
		"unknown type":                            {entry('Z', "a", 0)},
	} {
		t.Run(words, func(t *testing.T) { wantRefused(t, "bad-layer", words, layer(t, items...)) })
	}
}

func TestSkipAndOnly(t *testing.T) {
	image := layer(t, file("store/blob", "shared"), hardlink("etc/linked", "store/blob"), symlink("alias", "etc"),
		file("alias/indirect", "i"), file("etc/private/key", "k"), symlink("door", "etc/private"), file("door/x", "x"),
		file("usr/lib/a", "a"), file("usr/libexec/b", "b"))
	tree, _ := extract(t, Options{Only: []string{"/etc", "usr/lib"}, Skip: []string{"etc/private/"}}, image)
	wantSame(t, files{"etc": "/", "etc/linked": "shared", "etc/indirect": "i", "usr": "/", "usr/lib": "/", "usr/lib/a": "a"},
		contents(t, tree.Root))
}
