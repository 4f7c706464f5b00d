package history_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/belay-sh/belay/internal/disktest"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/tree"
)

// wipeAndUndo deletes everything in a run, and checks that undo brings it back.
func (p *project) wipeAndUndo() history.Result {
	p.t.Helper()
	want := p.files()
	p.run(func() {
		disktest.Unlock(p.config.Workspace)
		entries, err := os.ReadDir(p.config.Workspace)
		must(p.t, err)
		for _, e := range entries {
			p.remove(e.Name())
		}
	})
	result := p.undo(history.Options{})
	clean(p.t, result)
	disktest.Equal(p.t, "after undo", p.files(), want)
	return result
}

func (p *project) stat(name string) *syscall.Stat_t {
	info, err := os.Lstat(p.path(name))
	must(p.t, err)
	return info.Sys().(*syscall.Stat_t)
}

func TestPathsBeyondPathMax(t *testing.T) {
	p := newProject(t)
	root, err := os.OpenRoot(p.config.Workspace)
	must(t, err)
	defer func() { must(t, root.Close()) }()
	deep := strings.Repeat(strings.Repeat("n", 200)+"/", 30)
	must(t, root.MkdirAll(deep, 0o755))
	must(t, root.WriteFile(deep+"file", []byte("deep"), 0o644))
	p.wipeAndUndo()

	live := p.begin()
	must(t, live.Watch())
	must(t, root.WriteFile(deep+"file", []byte("DEEP"), 0o644))
	if saved, err := live.Checkpoint("", history.Agent); err != nil || saved.Counts.Modified != 1 {
		t.Errorf("the watcher missed a deep edit: %+v, %v", saved.Counts, err)
	}
}

func TestUnreadableAndReadOnly(t *testing.T) {
	disktest.NeedModes(t)
	p := newProject(t)
	p.write("locked/inner/file", "one")
	p.write("read-only/file", "two")
	for _, name := range []string{"locked/inner/file", "locked/inner", "locked"} {
		must(t, os.Chmod(p.path(name), 0))
	}
	must(t, os.Chmod(p.path("read-only"), 0o555))
	p.wipeAndUndo()

	want := p.files()
	p.run(func() {
		p.write("read-only/file", "changed")
		must(t, os.Chmod(p.config.Workspace, 0))
	})
	clean(t, p.undo(history.Options{}))
	disktest.Equal(t, "after undo", p.files(), want)
}

func TestSparseFileStaysSparse(t *testing.T) {
	p := newProject(t)
	p.write("sparse", "start")
	must(t, os.Truncate(p.path("sparse"), 32<<20))
	p.wipeAndUndo()
	if used := p.stat("sparse").Blocks * 512; used > 1<<20 || p.size() > 1<<20 {
		t.Errorf("it takes %d bytes, and its history %d", used, p.size())
	}
}

func TestHardLinks(t *testing.T) {
	p := newProject(t)
	p.write("a/one", "shared")
	p.write("b/other", "")
	must(t, os.Link(p.path("a/one"), p.path("b/two")))
	if result := p.wipeAndUndo(); p.stat("a/one").Ino != p.stat("b/two").Ino || len(result.Unlinked) > 0 {
		t.Errorf("the link did not come back: %v", result.Unlinked)
	}
	p.run(func() { p.remove("b/two") })
	if result := p.undo(history.Options{}); !slices.Equal(result.Unlinked, []string{"b/two"}) {
		t.Errorf("a link that came back as a copy was not named: %v", result.Unlinked)
	}
}

func TestSocketIsNamedAndLeftAlone(t *testing.T) {
	p := newProject(t)
	must(t, syscall.Mkfifo(p.path("fifo"), 0o640))
	p.wipeAndUndo()

	t.Chdir(p.config.Workspace)
	ended := p.run(func() {
		p.write("dir/file", "new")
		listener, err := net.Listen("unix", "dir/socket")
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
	})
	if !slices.Equal(ended.Omitted, []tree.Omission{{Path: "dir/socket", Why: tree.Special}}) {
		t.Errorf("left out: %v", ended.Omitted)
	}
	clean(t, p.undo(history.Options{}))
	p.expectGone("dir/file")
	if p.stat("dir/socket").Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		t.Error("the socket was replaced")
	}
}

func TestNothingIsWrittenThroughASymlink(t *testing.T) {
	p := newProject(t)
	outside := filepath.Join(filepath.Dir(p.config.Workspace), "outside")
	disktest.Write(t, outside+"/file", "not the workspace's")
	untouched := disktest.Read(t, outside)
	p.write("dir/file", "mine")
	p.write("single", "mine")
	want := p.files()
	p.run(func() {
		p.remove("dir")
		p.remove("single")
		must(t, os.Symlink(outside, p.path("dir")))
		must(t, os.Symlink(outside+"/file", p.path("single")))
	})
	clean(t, p.undo(history.Options{}))
	disktest.Equal(t, "the workspace", p.files(), want)
	disktest.Equal(t, "outside", disktest.Read(t, outside), untouched)
}

func TestWhatWasNeverSavedIsNeverTouched(t *testing.T) {
	p := newProject(t)
	p.config.Rules.MaxFileSize, p.config.Rules.MaxRebuildableSize = 100, 150
	large := strings.Repeat("x", 101)
	p.write(".gitignore", "build\n")
	p.write("grows", "small")
	p.write("shrinks", large)
	p.write("deleted", large)
	p.checkpoint("start")
	ended := p.run(func() {
		p.write("grows", large)
		p.write("shrinks", "small")
		p.remove("deleted")
		p.write("dir/new", large)
		p.write("build/a", large[:90])
		p.write("build/b", large[:90])
	})
	wantOmitted := []tree.Omission{{Path: "build", Why: tree.LargeRebuildable}, {Path: "dir/new", Why: tree.TooLarge}, {Path: "grows", Why: tree.TooLarge}}
	if !slices.Equal(ended.Omitted, wantOmitted) || !slices.Equal(ended.Lost, []tree.Omission{{Path: "deleted", Why: tree.TooLarge}}) {
		t.Errorf("left out %v, lost %v", ended.Omitted, ended.Lost)
	}
	want := p.files()
	for _, result := range []history.Result{p.undo(history.Options{Force: true}), p.restore(history.Point{Name: "start"})} {
		if len(result.Kept) != 5 {
			t.Errorf("kept: %v", result.Kept)
		}
		disktest.Equal(t, "afterwards", p.files(), want)
	}

	// Once the place is free, the saved version can have it.
	p.remove("grows")
	p.restore(history.Point{Name: "start"})
	p.expect("grows", "small")
}

func TestManyProcessesShareAWorkspace(t *testing.T) {
	p := newProject(t)
	p.config.Notify = nil
	histories := []*history.History{p.begin(), p.begin(), p.open(), p.open()}
	saved := make([][]history.Saved, len(histories))
	var wg sync.WaitGroup
	for i, h := range histories {
		wg.Go(func() {
			for n := range 15 {
				if err := os.WriteFile(p.path(fmt.Sprint(i, "-", n)), []byte{byte(n)}, 0o644); err != nil {
					t.Error(err)
				}
				s, err := h.Checkpoint("", history.User)
				if saved[i] = append(saved[i], s); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	for i := range saved {
		for n, s := range saved[i] {
			name := fmt.Sprint(i, "-", n)
			if got, want := stored(t, histories[3], s.Step.Before)[name], disktest.Describe(0o644, []byte{byte(n)}); got != want {
				t.Errorf("checkpoint %d has %s as %q", s.Step.ID, name, got)
			}
		}
	}
	if ended, err := histories[0].End(0); err != nil || !ended.Overlaps {
		t.Errorf("%+v, %v", ended, err)
	}
	p.expectSound()
}
