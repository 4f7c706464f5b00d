package gitfile

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newGrownRepo(tb testing.TB, format string) repo {
	r := newRepo(tb, format)
	var text strings.Builder
	for i := range 5 {
		for line := range 40 {
			fmt.Fprintln(&text, "line", line, "of version", i)
		}
		r.write("dir/file", text.String())
		r.write("top", fmt.Sprint(i))
		r.git("add", ".")
		r.git("commit", "-qm", "next")
	}
	r.git("tag", "-am", "tag", "v1")
	return r
}

func (r repo) open() *Repo {
	r.tb.Helper()
	opened, err := Open(r.dir)
	check(r.tb, err)
	r.tb.Cleanup(opened.Close)
	return opened
}

func (r repo) id(rev string) ID {
	id, _ := ParseID(r.git("rev-parse", rev))
	return id
}

func TestObjectsFromGit(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		r := newGrownRepo(t, format)
		want := r.git("cat-file", "--batch-all-objects", "--batch") + "\n"
		ids := strings.Fields(r.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)"))
		compare := func(name string, r repo) {
			opened := r.open()
			var got strings.Builder
			for _, hexID := range ids {
				id, _ := ParseID(hexID)
				kind, data, err := opened.Read(id)
				check(t, err)
				fmt.Fprintf(&got, "%s %s %d\n%s\n", id, kind, len(data), data)
			}
			if got.String() != want {
				t.Errorf("%s, %s: the objects differ from git's", format, name)
			}
		}
		compare("loose", r)
		r.git("repack", "-adq")
		compare("deltas by offset", r)
		r.git("-c", "repack.useDeltaBaseOffset=false", "-c", "pack.indexVersion=1", "repack", "-adfq")
		compare("deltas by id", r)
		packs, _ := filepath.Glob(r.dir + "/.git/objects/pack/*.pack")
		check(t, os.Remove(strings.TrimSuffix(packs[0], "pack")+"idx"))
		r.git("index-pack", "--index-version=2,100", packs[0])
		compare("wide offsets", r)
		r.git("clone", "-q", "--shared", ".", "borrower")
		compare("alternates", repo{t, r.dir + "/borrower", r.home})
		r.git("worktree", "add", "-q", "linked")
		compare("linked worktree", repo{t, r.dir + "/linked", r.home})
	}
}

func TestStaged(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		r := newGrownRepo(t, format)
		for _, command := range []string{"status", "update-index --index-version 4", "update-index --split-index", "update-index --no-split-index", "sparse-checkout set --cone --sparse-index other"} {
			r.git(strings.Fields(command)...)
			opened := r.open()
			x, err := opened.Index()
			check(t, err)
			for _, path := range []string{"top", "dir/file"} {
				if e, err := opened.Staged(x, path); err != nil || e != (Entry{path, ModeFile, r.id("HEAD:" + path), 0}) {
					t.Errorf("after %s: %s is %v, %v", command, path, e, err)
				}
			}
			for _, path := range []string{"a", "dir/other", "top/x"} {
				if _, err := opened.Staged(x, path); !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("after %s: %s gives %v", command, path, err)
				}
			}
		}
	}
}

func deflate(data string) []byte {
	var b bytes.Buffer
	z := zlib.NewWriter(&b)
	_, _ = z.Write([]byte(data))
	_ = z.Close()
	return b.Bytes()
}

func TestBadObjects(t *testing.T) {
	r := newGrownRepo(t, "sha1")
	id := r.id(":top")
	path := filepath.Join(r.dir, ".git/objects", id.String()[:2], id.String()[2:])
	r.write(".git/objects/info/alternates", ".\n../objects\n")
	check(t, syscall.Mkfifo(r.dir+"/.git/objects/pack/p.idx", 0o600))
	for content, want := range map[string]string{"blob 1\x004": "<nil>", "blob 1\x005": "damaged", "blob 2\x004": "damaged", "blob 99999999999\x00": "too large", "": "not a regular file"} {
		check(t, os.Remove(path))
		if content == "" {
			check(t, syscall.Mkfifo(path, 0o600))
		} else {
			check(t, os.WriteFile(path, deflate(content), 0o600))
		}
		if _, _, err := r.open().Read(id); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: error %v, want %s", content, err, want)
		}
	}
}

func FuzzPack(f *testing.F) {
	r := newGrownRepo(f, "sha1")
	id := r.id("HEAD~3:dir/file")
	for _, byOffset := range []string{"true", "false"} {
		r.git("-c", "repack.useDeltaBaseOffset="+byOffset, "repack", "-adfq")
		packs, _ := filepath.Glob(r.dir + "/.git/objects/pack/*.pack")
		name := "objects/pack/" + strings.TrimSuffix(filepath.Base(packs[0]), "pack")
		f.Add(r.read(name+"idx"), r.read(name+"pack"))
	}
	want := r.git("cat-file", "blob", id.String()) + "\n"
	dir := f.TempDir()
	check(f, os.Mkdir(dir+"/pack", 0o700))
	f.Fuzz(func(t *testing.T, index, data []byte) {
		check(t, os.WriteFile(dir+"/pack/p.idx", index, 0o600))
		check(t, os.WriteFile(dir+"/pack/p.pack", data, 0o600))
		o := OpenObjects(dir)
		defer o.Close()
		if _, got, err := o.Read(id); err == nil && string(got) != want {
			t.Fatalf("read %q", got)
		}
	})
}

func FuzzDelta(f *testing.F) {
	f.Add([]byte("base"), []byte("\x04\x05\x91\x01\x03\x02xy"))
	f.Fuzz(func(t *testing.T, base, delta []byte) {
		var o Objects
		if result, err := applyDelta(base, delta, o.spend); err == nil && len(result) != o.work {
			t.Fatalf("made %d bytes and paid for %d", len(result), o.work)
		}
	})
}

func FuzzParseIndex(f *testing.F) {
	f.Add(newGrownRepo(f, "sha1").read("index"))
	f.Fuzz(func(t *testing.T, data []byte) {
		x, _ := ParseIndex(data, nil)
		for _, e := range x {
			if found, ok := x.Find(e.Path); !ok || found.Path != e.Path {
				t.Fatalf("%q is listed but not found", e.Path)
			}
		}
	})
}
