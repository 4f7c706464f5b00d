package plan

import (
	"errors"
	"io/fs"
	"path"
	"strings"
)

// maxLinks is the kernel's limit on symlinks in one lookup.
const maxLinks = 40

var errLoop = errors.New("too many levels of symbolic links")

// resolved is a path followed as far as it exists.
type resolved struct {
	path    string // free of symlinks
	info    Info
	links   []link // the symlinks on the way
	err     error  // why path was not reached
	deepest string // with err, the last thing on the way that was reached
}

type link struct{ path, target string }

type stat struct {
	info Info
	err  error
}

// stat remembers its answers, since most paths share their first few folders.
func (p *planner) stat(name string) (Info, error) {
	s, ok := p.stats[name]
	if !ok {
		s.info, s.err = p.host.Files.Stat(name)
		p.stats[name] = s
	}
	return s.info, s.err
}

// resolve follows name as the kernel would. It also follows a dangling symlink,
// to the place where its target would appear.
func (p *planner) resolve(name string) resolved {
	r := resolved{path: "/"}
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == "" || part == "." {
			continue
		}
		next := path.Join(r.path, part)
		info, err := p.stat(next)
		if err == nil && info.Mode&fs.ModeSymlink != 0 {
			var target string
			if len(r.links) == maxLinks {
				err = errLoop
			} else if target, err = p.host.Files.Readlink(next); err == nil {
				r.links = append(r.links, link{next, target})
				if path.IsAbs(target) {
					r.path = "/"
				}
				rest = target + "/" + rest
				continue
			}
		}
		if err != nil {
			r.deepest, r.path, r.err = r.path, path.Join(next, rest), err
			return r
		}
		r.path = next
		if !info.Mode.IsDir() && strings.Trim(rest, "/") != "" {
			r.deepest, r.path, r.err = next, path.Join(next, rest), fs.ErrNotExist
			return r
		}
	}
	r.info, r.err = p.stat(r.path)
	return r
}
