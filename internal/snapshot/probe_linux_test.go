package snapshot

import "testing"

const table = `22 1 8:1 / / rw - ext4 /dev/sda1 rw
30 22 0:40 / /my\040pool rw shared:3 - zfs tank/my\040data rw,xattr
31 22 0:41 / /my rw - fuse.zfs tank rw,user_id=1000
`

func TestMountOf(t *testing.T) {
	for path, want := range map[string]mount{
		"/my pool/a": {"/", "/my pool", "zfs", "tank/my data", false},
		"/my":        {"/", "/my", "fuse.zfs", "tank", false},
		"/mystery":   {"/", "/", "ext4", "/dev/sda1", false},
	} {
		if got := mountOf(table, path); got != want {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}

func FuzzMountOf(f *testing.F) {
	f.Add(table, "/my pool/a")
	f.Fuzz(func(t *testing.T, table, path string) {
		if m := mountOf(table, path); m.point != "" && !within(path, m.point) {
			t.Fatalf("%+v does not hold %q", m, path)
		}
	})
}
