package cage

import "strconv"

// Root returns the prefix under which the supervisor finds the cage's paths. In
// the Landlock tier they are the host's, hidden ones included.
func (c *Cage) Root() string {
	if c.spec.Tier == Landlock {
		return ""
	}
	return "/proc/" + strconv.Itoa(c.pid) + "/root"
}

// TempDirs returns the temporary folders that only this cage has.
func (c *Cage) TempDirs() []string {
	if c.spec.Tier == Landlock {
		return []string{c.own.path}
	}
	return []string{"/tmp", "/var/tmp"}
}
