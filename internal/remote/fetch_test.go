package remote

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/remote/refs"
)

// A partial clone asks so: for no ref, and for any number of objects.
func TestFetchOfObjectsAlone(t *testing.T) {
	f := newFixture(t, "sha1")
	fetch := func(id string, times int) (string, error) {
		want := strings.Repeat(string(appendPacket(nil, "want "+id+"\n")), times)
		request := string(appendPacket(nil, "command=fetch\n")) + "0001" + want + string(appendPacket(nil, "done\n")) + flush
		var out bytes.Buffer
		err := f.Fetch(struct {
			io.Reader
			io.Writer
		}{strings.NewReader(request), &out})
		return out.String(), err
	}
	if answer, err := fetch(f.one, 7000); err != nil || !strings.Contains(answer, "PACK") {
		t.Errorf("%v: %q", err, answer)
	}
	if answer, err := fetch(f.two, 1); err == nil || !strings.Contains(answer, "ERR belay: git fetch outside the cage") {
		t.Errorf("a commit that the remote lacks: %v: %q", err, answer)
	}
}

func FuzzReadPart(f *testing.F) {
	f.Add(string(appendPacket(nil, "command=fetch\n")) + "0001" + string(appendPacket(nil, "want "+strings.Repeat("a", 40))) + flush)
	f.Add(string(appendPacket(appendPacket(nil, "want --all"), "ref-prefix refs/x")) + "0004" + flush)
	f.Fuzz(func(t *testing.T, input string) {
		p, err := readPart(strings.NewReader(input))
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, errProtocol) {
			t.Fatal(err)
		}
		for _, id := range p.wants {
			// It becomes an argument to git.
			if len(id) < 40 || strings.Trim(id, "0123456789abcdef") != "" {
				t.Fatalf("%q", id)
			}
		}
	})
}

func FuzzDefaultBranches(f *testing.F) {
	f.Add("ref: refs/heads/dev\tHEAD\na\tHEAD\na\trefs/heads/x\n")
	f.Add("ref: ../x\tHEAD\n\n")
	f.Fuzz(func(t *testing.T, listing string) {
		if head, defaults := defaultBranches(listing); len(defaults) == 0 || head != "" && !refs.Valid(head) {
			t.Fatalf("%q, %q", head, defaults)
		}
	})
}
