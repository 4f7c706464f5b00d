package limit

import (
	"maps"
	"path"
	"testing"
)

const (
	v2Mount  = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	v1Mounts = `36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755
37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
39 36 0:35 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
`
)

var layouts = []struct {
	name, cgroups, mounts string
	want                  layout
}{
	{"v2", "0::/user.slice/a:b.scope\n", v2Mount, layout{unified: "/sys/fs/cgroup/user.slice/a:b.scope"}},
	{"hybrid", "4:memory:/m\n3:cpuset:/s\n2:cpu,cpuacct:/\n0::/u\n", v1Mounts,
		layout{memory: "/sys/fs/cgroup/memory/m", cpu: "/sys/fs/cgroup/cpu,cpuacct", unified: "/sys/fs/cgroup/unified/u"}},
	{"a container's part", "1:pids:/box/1/in\n", "1 0 0:1 /box/1 /c\\040g ro - cgroup cgroup rw,pids\n", layout{pids: "/c g/in"}},
	{"another's part", "1:pids:/box/12\n", "1 0 0:1 /box/1 /cg ro - cgroup cgroup rw,pids\n", layout{}},
	{"outside the namespace", "0::/../other\n", v2Mount, layout{}},
	{"not mounted", "0::/\n", "", layout{}},
}

func TestLayout(t *testing.T) {
	for _, c := range layouts {
		if got := parseLayout(c.cgroups, c.mounts); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func FuzzLayout(f *testing.F) {
	for _, c := range layouts {
		f.Add(c.cgroups, c.mounts)
	}
	f.Fuzz(func(t *testing.T, cgroups, mounts string) {
		for _, dir := range parseLayout(cgroups, mounts) {
			if dir != path.Clean(dir) {
				t.Errorf("%q is not clean", dir)
			}
		}
	})
}
