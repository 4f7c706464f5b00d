package plan

import (
	"errors"
	"io/fs"
	"path"
)

// Resolver is the address at which the cage's names are answered.
const Resolver = "127.0.0.53"

// addNames has every lookup go to the cage's resolver. The host's own list of
// names would lead past it, to addresses that mean something else in here.
func (p *planner) addNames() error {
	if !p.policy.Names {
		return nil
	}
	p.replace("/etc/resolv.conf", "nameserver "+Resolver+"\noptions timeout:2 attempts:2\n", true)
	p.replace("/etc/hosts", "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 "+p.host.Name+"\n", false)
	return nil
}

// replace shows a file of the cage's own in place of a read-only one of the
// host's. With create, it need not exist.
func (p *planner) replace(name, content string, create bool) {
	r := p.resolve(name)
	view := p.view(r.path)
	missing := errors.Is(r.err, fs.ErrNotExist)
	switch {
	case view == writable || view == hidden || r.err != nil && !missing || r.info.Mode.IsDir():
		return
	case missing && view == readOnly && (!create || r.deepest != path.Dir(r.path)):
		return
	case missing && view == readOnly:
		p.node(r.deepest).frozen = true
	}
	p.keep(r.links)
	p.own(frame, Step{Op: Cover, Path: r.path, Mode: 0o644, Data: content})
}
