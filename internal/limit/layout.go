package limit

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// unified stands for the v2 hierarchy where a controller's name would be.
const unified = ""

// A layout gives the folder of this process's cgroup in each v1 hierarchy, by
// controller, and in the unified one.
type layout map[string]string

// parseLayout takes /proc/self/cgroup and /proc/self/mountinfo.
func parseLayout(cgroups, mountinfo string) layout {
	own := map[string]string{}
	for line := range strings.Lines(cgroups) {
		// A path that starts with ".." lies outside the cgroup namespace.
		if f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(f) == 3 && path.IsAbs(f[2]) && path.Clean(f[2]) == f[2] {
			for controller := range strings.SplitSeq(f[1], ",") {
				own[controller] = f[2]
			}
		}
	}
	found := layout{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		if !strings.HasPrefix(after, "cgroup") {
			continue
		}
		mount, super := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(super) < 3 {
			continue
		}
		controllers := []string{unified}
		if super[0] == "cgroup" {
			controllers = slices.DeleteFunc(strings.Split(super[2], ","), func(name string) bool { return name != memory && name != pids && name != cpu })
		}
		// A container sees only its own part of the hierarchy.
		root := strings.TrimSuffix(unescape(mount[3]), "/")
		for _, controller := range controllers {
			if rest, ok := strings.CutPrefix(own[controller]+"/", root+"/"); ok && own[controller] != "" && found[controller] == "" {
				found[controller] = path.Join(unescape(mount[4]), rest)
			}
		}
	}
	return found
}

// unescape undoes the octal escapes of mountinfo.
func unescape(field string) string {
	var out []byte
	for i := 0; i < len(field); i++ {
		c := field[i]
		if c == '\\' && i+3 < len(field) {
			if n, err := strconv.ParseUint(field[i+1:i+4], 8, 8); err == nil {
				c, i = byte(n), i+3
			}
		}
		out = append(out, c)
	}
	return string(out)
}
