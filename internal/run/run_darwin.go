package run

import (
	"errors"
	"net"
	"os"

	"github.com/belay-sh/belay/internal/cage"
)

// inFolder calls use with a short address for name in dir, whose own path may be
// longer than a socket address can be.
func inFolder[T any](dir, name string, use func(*net.UnixAddr) (T, error)) (result T, err error) {
	short, err := os.MkdirTemp("/tmp", "belay-link-")
	if err != nil {
		return result, err
	}
	defer func() { _, _ = os.Remove(short+"/d"), os.Remove(short) }()
	if err := os.Symlink(dir, short+"/d"); err != nil {
		return result, err
	}
	return use(&net.UnixAddr{Net: "unix", Name: short + "/d/" + name})
}

// A keeper has nothing to keep, since Seatbelt's rules go by name.
type keeper struct{}

func (*keeper) start(seals []cage.Seal, seal func([]cage.Seal) ([]string, error), _ func(cage.Seal)) ([]string, error) {
	return seal(seals)
}

func (*keeper) stop() {}

func (*keeper) rewrite(string, func([]byte) ([]byte, error)) error { return errors.ErrUnsupported }

// admit is never reached, as every limit has been refused by then.
func (*supervisor) admit(int) error { return errors.ErrUnsupported }
