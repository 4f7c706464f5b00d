//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// slower reports work that is meant to cost about the same in the cage.
func slower(work string, ours, theirs time.Duration, target float64) {
	percent := 100 * (float64(ours)/float64(theirs) - 1)
	wanted := ""
	if target > 0 {
		wanted = fmt.Sprintf("at most +%g%%", target)
	}
	row(work, duration(ours), "uncaged "+duration(theirs), fmt.Sprintf("%+.1f%%", percent), wanted, percent <= target)
}

// build times what an agent does all day: edit a package that all others import,
// then build and test. The time includes the run's start and both checkpoints.
func (b *bench) build() {
	dir := b.path("module")
	write := func(name, text string) {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	write("go.mod", "module m\n\ngo 1.26\n")
	for i := range 10 {
		write(fmt.Sprintf("p%d/p.go", i), "package p\n\nimport (\"encoding/json\"; \"m/base\")\n\nfunc F() ([]byte, error) { return json.Marshal(base.N) }\n")
		write(fmt.Sprintf("p%d/p_test.go", i), "package p\n\nimport \"testing\"\n\nfunc TestF(t *testing.T) { if _, err := F(); err != nil { t.Fatal(err) } }\n")
	}
	cycle := func(prefix ...string) func() time.Duration {
		args := append(prefix, "sh", "-c", "go build ./... && go test ./...")
		return func() time.Duration {
			b.edits++
			write("base/base.go", fmt.Sprintf("package base\n\nconst N = %d\n", b.edits))
			return timed(func() { b.exec(dir, args[0], args[1:]...) })
		}
	}
	uncaged, caged := cycle(), cycle(b.belay, "run", "--")
	uncaged()
	caged()
	ours, theirs := alternate(15, caged, uncaged)
	slower("Edit, `go build` and `go test` of 11 packages", ours, theirs, 3)
}

func (b *bench) launches() {
	dir := b.path("launches")
	check(os.Mkdir(dir, 0o755))
	for _, c := range []struct {
		command string
		rounds  int
		target  float64
	}{{"/bin/true", 11, 10}, {"rm -f missing", 5, 0}, {"sh -c :", 5, 0}} {
		loop := `start=$(date +%s%N); i=0; while [ $i -lt 2000 ]; do ` + c.command + `; i=$((i+1)); done; echo $(($(date +%s%N)-start))`
		ours, theirs := alternate(c.rounds, func() time.Duration { return b.reported(dir, b.belay, "run", "--", "sh", "-c", loop) },
			func() time.Duration { return b.reported(dir, "sh", "-c", loop) })
		slower("A shell loop of 2,000 × `"+c.command+"`", ours, theirs, c.target)
	}
}
