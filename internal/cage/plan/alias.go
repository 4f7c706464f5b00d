package plan

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// mount says that the folder root of a file system appears at point.
type mount struct{ device, root, point string }

// aliases returns name followed by the other paths of the same file. A file
// system may be mounted more than once, as with a btrfs top level under /mnt or
// ostree's /sysroot, and hiding one path would leave the others open.
func (p *planner) aliases(name string) []string {
	if p.mounts == nil {
		p.mounts = parseMounts(p.host.Mountinfo)
	}
	names := []string{name}
	m := p.mountOf(name)
	if m == nil {
		return names
	}
	inner := path.Join(m.root, strings.TrimPrefix(name, m.point))
	for i := range p.mounts {
		other := &p.mounts[i]
		if other == m || other.device != m.device {
			continue
		}
		var alias string
		switch {
		case within(inner, other.root):
			alias = path.Join(other.point, strings.TrimPrefix(inner, other.root))
		case within(other.root, inner):
			alias = other.point
		default:
			continue
		}
		if p.mountOf(alias) == other && !slices.Contains(names, alias) {
			names = append(names, alias)
		}
	}
	return names
}

func (p *planner) mountOf(name string) *mount {
	var best *mount
	for i := range p.mounts {
		if m := &p.mounts[i]; within(name, m.point) && (best == nil || len(m.point) >= len(best.point)) {
			best = m
		}
	}
	return best
}

func parseMounts(mountinfo string) []mount {
	mounts := []mount{}
	for line := range strings.Lines(mountinfo) {
		if f := strings.SplitN(line, " ", 6); len(f) == 6 {
			mounts = append(mounts, mount{f[2], unescape(f[3]), unescape(f[4])})
		}
	}
	return mounts
}

// unescape undoes the kernel's \ooo escapes.
func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var out []byte
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+3 < len(s) {
			if b, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				out = append(out, byte(b))
				i += 3
				continue
			}
		}
		out = append(out, s[i])
	}
	return string(out)
}
