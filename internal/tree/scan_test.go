//go:build linux

package tree

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-sh/belay/internal/disktest"
	"github.com/belay-sh/belay/internal/ignore"
)

func (r *rig) find(root Entry, match func(Entry) bool) (paths []string) {
	must(r.t, r.trees.Compare(Entry{}, root, Filter{}, func(c Change) error {
		if match(c.To) {
			paths = append(paths, c.Path)
		}
		return nil
	}))
	return paths
}

func TestCacheSparesTheReading(t *testing.T) {
	r := newRig(t, Rules{})
	r.populate(5, 10)
	time.Sleep(25 * time.Millisecond)
	r.scan(Options{})
	r.SaveCache()
	r.write("dir1/file1", "edited")

	r.Scanner = NewScanner(r.trees, r.path, r.rules, r.cache)
	var progress Progress
	r.scan(Options{Progress: &progress})
	if read := progress.Bytes.Load(); read != int64(len("edited")) {
		t.Errorf("%d bytes were read", read)
	}
	r.agrees()
}

func TestWithinTick(t *testing.T) {
	const now = int64(100*time.Second + 500*time.Millisecond)
	for ctime, want := range map[time.Duration]bool{
		100*time.Second + 495*time.Millisecond: true,
		100*time.Second + 400*time.Millisecond: false,
		99 * time.Second:                       true, // a file system that counts in seconds
		97 * time.Second:                       false,
		200*time.Second + 1:                    true, // a clock that was set back
	} {
		if got := withinTick(int64(ctime), now); got != want {
			t.Errorf("ctime %v: got %v", ctime, got)
		}
	}
}

func TestExclude(t *testing.T) {
	patterns, err := ignore.Compile([]string{"*.log", "logs/", "!keep.log"})
	must(t, err)
	r := newRig(t, Rules{Exclude: patterns})
	for _, name := range []string{"a.log", "keep.log", "src/b.log", "src/logs/x", "src/main", ".git/logs/HEAD"} {
		r.write(name, "")
	}
	root := r.scan(Options{}).Root
	saved := r.find(root, func(e Entry) bool { return e.Kind == File })
	if want := []string{".git/logs/HEAD", "keep.log", "src/main"}; !slices.Equal(saved, want) {
		t.Errorf("saved %q", saved)
	}
	if want := []Omission{{"a.log", Excluded}, {"src/b.log", Excluded}, {"src/logs", Excluded}}; !slices.Equal(r.Omissions(), want) {
		t.Errorf("left out %v", r.Omissions())
	}
}

func TestWhichFoldersAreRebuildable(t *testing.T) {
	r := newRig(t, Rules{})
	for name, content := range map[string]string{
		".gitignore": "node_modules\n/dist\n/data\n/tagged\n/all\n", "lib/.gitignore": "target\n!node_modules\n",
		"node_modules/build/x": "", "web/node_modules/x": "", "lib/target/x": "", ".venv/.gitignore": "*\n",
		"tagged/CACHEDIR.TAG": cacheTagSignature,
		// Not ignored; not a known name; ignored only with its parent; git's own.
		"build/x": "", "src/CACHEDIR.TAG": cacheTagSignature, "lib/node_modules/x": "", "data/x": "", "all/build/x": "",
		".git/refs/heads/node_modules/x": "",
	} {
		r.write(name, content)
	}
	rebuildable := func(e Entry) bool { return e.Rebuildable }
	want := []string{".venv", "lib/target", "node_modules", "tagged", "web/node_modules"}
	r.Watch(0)
	first := r.scan(Options{}).Root
	if got := r.find(first, rebuildable); !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}

	// The rules are fixed now, whatever the agent writes.
	r.write(".gitignore", "build\nsrc\ndata\n")
	r.write("data/CACHEDIR.TAG", cacheTagSignature)
	r.write("build/x", "edited")
	r.write("node_modules/build/x", "edited")
	r.write("dist/x", "new")
	step := r.scan(Options{Quick: true})
	var changed []string
	must(t, r.trees.Compare(first, step.Root, Filter{}, func(c Change) error {
		changed = append(changed, c.Path)
		return nil
	}))
	if want := []string{".gitignore", "build/x", "data/CACHEDIR.TAG"}; !slices.Equal(changed, want) || !step.Stale {
		t.Errorf("a step saw %q, stale: %v", changed, step.Stale)
	}
	last := r.scan(Options{})
	edited, err := r.trees.Lookup(last.Root, "node_modules/build/x")
	if got := r.find(last.Root, rebuildable); !slices.Equal(got, slices.Insert(want, 1, "dist")) || err != nil || edited.Size == 0 || last.Stale {
		t.Errorf("at the end: %q, %+v, %v", got, edited, err)
	}
}

func TestApplyHarmsNothingThatItsPlanDoesNotKnow(t *testing.T) {
	r := newRig(t, Rules{})
	r.write("replaced", "old")
	r.write("returns", "old")
	old := r.scan(Options{}).Root
	r.write("replaced", "new")
	must(t, os.Remove(r.at("returns")))
	r.write("removed", "new")
	r.write("dir/removed", "new")
	plan := Plan{From: r.scan(Options{}).Root, To: old, Temp: ".tmp-"}

	for _, name := range []string{"replaced", "returns", "removed", "dir/unknown"} {
		r.write(name, "own")
	}
	want := disktest.Read(t, r.path)
	delete(want, "dir/removed")
	var failed []string
	for _, p := range r.trees.Apply(r.path, plan).Problems {
		failed = append(failed, p.Path)
	}
	disktest.Equal(t, "afterwards", disktest.Read(t, r.path), want)
	if got := strings.Join(failed, " "); got != "dir removed replaced returns" {
		t.Errorf("problems at %s", got)
	}
}

func TestRestoredTimesDoNotFoolABuild(t *testing.T) {
	r := newRig(t, Rules{})
	names, long := []string{"source.c", "generated.txt", "object.o"}, time.Now().Add(-time.Hour)
	for i, name := range names {
		r.write(name, "old")
		must(t, os.Chtimes(r.at(name), long, long.Add(time.Duration(i)*time.Second)))
	}
	old := r.scan(Options{}).Root
	for _, name := range names {
		r.write(name, "new")
	}
	r.write("stays.out", "built from the new ones")
	to, _, err := r.trees.Set(old, "stays.out", value(r.trees.Lookup(r.scan(Options{}).Root, "stays.out")))
	must(t, err)
	if problems := r.trees.Apply(r.path, Plan{From: r.scan(Options{}).Root, To: to, Temp: ".tmp-"}).Problems; len(problems) > 0 {
		t.Fatal(problems)
	}
	order := []string{"object.o", "stays.out", "generated.txt", "source.c"}
	for i := range order[1:] {
		if a, b := value(os.Stat(r.at(order[i]))), value(os.Stat(r.at(order[i+1]))); !a.ModTime().Before(b.ModTime()) {
			t.Errorf("%s is not older than %s", a.Name(), b.Name())
		}
	}
}

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestHolesHashAsZerosDo(t *testing.T) {
	r := newRig(t, Rules{})
	for i, pieces := range [][]int64{{}, {0}, {3<<20 + 17}, {100, 1 << 20, 1<<20 + 40_000, 5<<20 - 2000}} {
		content := make([]byte, 5<<20+i)
		f, err := os.Create(r.at("sparse"))
		must(t, err)
		must(t, f.Truncate(int64(len(content))))
		for _, at := range pieces {
			_, err := f.WriteAt([]byte(disktest.Noise(int(at), 2000)), at)
			must(t, err)
			copy(content[at:], disktest.Noise(int(at), 2000))
		}
		must(t, f.Close())
		saved := value(r.trees.Lookup(r.scan(Options{}).Root, "sparse"))
		if want := value(r.trees.PutFile(Entry{}, content)); saved.Ref != want.Ref || saved.Size != want.Size {
			t.Errorf("with data at %v: got %+v, want %+v", pieces, saved, want)
		}
	}
}
