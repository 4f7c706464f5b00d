// Package account looks up users, and lets a process that sudo started act as
// the user who ran sudo.
package account

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An Account is a user.
type Account struct {
	Name, Home string // empty for a number that has no entry
	UID, GID   int
}

// lookupWait bounds the wait for a directory service.
const lookupWait = 10 * time.Second

// ParseID reads a uid or gid. The kernel takes the largest to mean "no change".
func ParseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return int(id), err == nil && id != 1<<32-1
}

// Lookup finds a user by name or number. A number needs no entry, and is then its own gid too.
func Lookup(name string) (Account, error) {
	passwd, _ := os.ReadFile("/etc/passwd") // a container may have none
	if a, ok := find(string(passwd), name); ok {
		return a, nil
	}
	// A directory service may answer with another spelling of the name.
	if a, ok := parse(strings.TrimSuffix(getent("passwd", name), "\n")); ok {
		return a, nil
	}
	if id, ok := ParseID(name); ok {
		return Account{UID: id, GID: id}, nil
	}
	return Account{}, fmt.Errorf("there is no user %q", name)
}

func find(passwd, name string) (Account, bool) {
	id, numeric := ParseID(name)
	for line := range strings.Lines(passwd) {
		if a, ok := parse(line); ok && (numeric && a.UID == id || !numeric && a.Name == name) {
			return a, true
		}
	}
	return Account{}, false
}

func parse(line string) (Account, bool) {
	f := strings.Split(line, ":")
	if len(f) != 7 || f[0] == "" {
		return Account{}, false
	}
	uid, uidOK := ParseID(f[2])
	gid, gidOK := ParseID(f[3])
	return Account{Name: f[0], Home: f[5], UID: uid, GID: gid}, uidOK && gidOK
}

// Groups returns the groups that a login gives the user, in order.
func (a Account) Groups() []int {
	groups := []int{a.GID}
	if a.Name == "" {
		return groups
	}
	ids := strings.Fields(strings.TrimPrefix(getent("initgroups", a.Name), a.Name))
	file, _ := os.ReadFile("/etc/group")
	for line := range strings.Lines(string(file)) {
		if f := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(f) == 4 && slices.Contains(strings.Split(f[3], ","), a.Name) {
			ids = append(ids, f[2])
		}
	}
	for _, text := range ids {
		if id, ok := ParseID(text); ok {
			groups = append(groups, id)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// getent asks the system's name services, which a static binary cannot load. It
// never looks in PATH, since the caller may be root. It returns "" for no answer.
func getent(database, key string) string {
	if key == "" || key[0] == '-' {
		return ""
	}
	for _, program := range []string{"/usr/bin/getent", "/bin/getent", "/run/current-system/sw/bin/getent"} {
		if _, err := os.Stat(program); err != nil {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), lookupWait)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, database, key)
		cmd.Env, cmd.Dir = []string{}, "/"
		if out, err := cmd.Output(); err == nil {
			return string(out)
		}
		break
	}
	return ""
}
