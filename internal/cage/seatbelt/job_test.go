package seatbelt

import (
	"bufio"
	"os"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
)

func TestJob(t *testing.T) {
	for _, shared := range []bool{false, true} {
		input, feed, _ := os.Pipe()
		drain, output, _ := os.Pipe()
		// One child would outlive the shell, and each ends by itself should the test fail.
		script := `sh -c 'sleep 60 & echo ready; wait' & read line; exit 3`
		job, err := Start([]string{"/bin/sh", "-c", script}, []string{"PATH=/usr/bin:/bin"}, t.TempDir(), [3]int{int(input.Fd()), int(output.Fd()), 2}, shared)
		if err != nil {
			t.Fatal(err)
		}
		bufio.NewScanner(drain).Scan()
		outer, err := job.Pause()
		inner, _ := job.Pause()
		if err != nil {
			t.Fatal(err)
		}
		inner()
		all := job.Processes()
		if len(all) != 3 || slices.ContainsFunc(all, func(p kernel.Process) bool { return !p.Stopped }) {
			t.Errorf("during a pause: %+v", all)
		}
		outer()
		_ = feed.Close()
		if status := job.Wait(nil); status.ExitStatus() != 3 {
			t.Errorf("got the status %#x", status)
		}
		for _, p := range all {
			if now, ok := kernel.Find(p.PID); ok && now.Start == p.Start && !now.Zombie {
				t.Errorf("%+v has outlived the command", now)
			}
		}
		_, _, _ = input.Close(), drain.Close(), output.Close()
	}
}

func TestJobGetsOnlyItsStreams(t *testing.T) {
	inherited, err := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(inherited) }()
	job, err := Start([]string{"/bin/sh", "-c", "test -e /dev/fd/2 && test ! -e /dev/fd/" + strconv.Itoa(inherited)}, nil, "/", [3]int{0, 1, 2}, false)
	if err != nil {
		t.Fatal(err)
	}
	if job.Wait(nil) != 0 {
		t.Errorf("the command has descriptor %d", inherited)
	}
}
