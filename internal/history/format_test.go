//go:build linux

package history_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-sh/belay/internal/disktest"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/store"
)

var writeFixture = flag.Bool("write-fixture", false, "add a fixture for the present store format, if there is none")

// A fixture is a store that some release wrote, with what it must be found to
// hold. It is never changed or removed.
type fixture struct {
	// Steps gives each step as a line, and Before the tree before it.
	Steps  []string
	Before map[int]disktest.Manifest
}

func describeStep(s history.Step) string {
	return fmt.Sprintf("%d %s %s %s %q %q %v %v", s.ID, s.Run, s.Kind, s.Author, s.Label, s.Name, s.Counts, s.Reverts)
}

func TestEveryFormatOpens(t *testing.T) {
	for format := 1; format <= store.Format; format++ {
		dir := fmt.Sprint("testdata/format", format)
		if _, err := os.Stat(dir); err != nil && *writeFixture {
			makeFixture(t, dir)
		}
		var want fixture
		data, err := os.ReadFile(dir + "/expected.json")
		must(t, err)
		must(t, json.Unmarshal(data, &want))
		p := newProject(t)
		must(t, os.CopyFS(p.storePath(""), os.DirFS(dir+"/store")))

		log := p.log()
		if len(log.Steps) != len(want.Steps) || log.Damaged > 0 {
			t.Fatalf("%s has %d steps and %d damaged bytes", dir, len(log.Steps), log.Damaged)
		}
		for i, s := range log.Steps {
			if got := describeStep(s); got != want.Steps[i] {
				t.Errorf("%s: got the step %s, want %s", dir, got, want.Steps[i])
			}
			disktest.Equal(t, fmt.Sprint(dir, " step ", s.ID), p.stored(history.Point{Step: s.ID}), want.Before[s.ID])
		}
		p.expectSound()

		// It can be worked on, and today's scan cuts files as that release's did.
		first := log.Named("first")
		clean(t, p.restore(history.Point{Name: "first"}))
		disktest.Equal(t, dir+" restored", p.files(), want.Before[first.ID])
		h := p.open()
		present, err := h.Sync()
		must(t, err)
		then, _ := h.Trees.Lookup(first.Before.Root, "chunked")
		if now, _ := h.Trees.Lookup(present.Root, "chunked"); now.Ref != then.Ref || now.Ref.Depth == 0 {
			t.Errorf("%s: a large file was %v and is now %v", dir, then.Ref, now.Ref)
		}
		p.gc()
		p.expectSound()
	}
}

// makeFixture writes a small store with every kind of record, entry and codec.
func makeFixture(t *testing.T, dir string) {
	p := newProject(t)
	p.write(".gitignore", "node_modules\n")
	p.write("node_modules/lib.js", "dependency\n")
	p.write("text", strings.Repeat("a line that compresses\n", 50))
	p.write("chunked", strings.Repeat(disktest.Noise(1, 2000), 100)+disktest.Noise(2, 70_000)+strings.Repeat("\x00", 300_000))
	for i := range 36 { // enough for several pages, and for the change of codec
		p.write(fmt.Sprint("many/", i), fmt.Sprint(i)+strings.Repeat("\x00", 250_000))
	}
	must(t, os.Mkdir(p.path("empty"), 0o700))
	must(t, os.Symlink("text", p.path("symlink")))
	must(t, os.Link(p.path("text"), p.path("hard link")))
	must(t, syscall.Mkfifo(p.path("fifo"), 0o600))
	before := map[int]disktest.Manifest{1: p.files()}
	p.checkpoint("first")
	p.gc()

	before[2] = p.files()
	p.run(func() {
		p.remove("many")
		p.write("new\nname", "the agent's\n")
	})
	before[3] = p.files()
	p.write("notes", "mine\n")
	before[4] = p.files()
	p.undo(history.Options{})

	want := fixture{Before: before}
	for _, s := range p.log().Steps {
		want.Steps = append(want.Steps, describeStep(s))
	}
	data, err := json.MarshalIndent(want, "", "\t")
	must(t, err)
	disktest.Write(t, dir+"/expected.json", string(data)+"\n")
	must(t, os.CopyFS(dir+"/store", os.DirFS(p.storePath(""))))
	must(t, os.Remove(filepath.Join(dir, "store/scan")))
	disktest.Write(t, dir+"/store/workspace", "/project\n")
}
