package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const toolTimeout = 10 * time.Minute

// findTool never looks in PATH, which may lead to folders that an agent writes.
func findTool(name string) (string, error) {
	for dir := range strings.FieldsSeq("/usr/sbin /sbin /usr/bin /bin /usr/local/sbin /run/current-system/sw/bin") {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the program %s is not in the system's folders; install it", name)
}

// run returns what one of the system's programs prints.
func (m *Manager) run(name string, args ...string) (string, error) {
	if m.tool != nil {
		return m.tool(name, args...)
	}
	path, err := findTool(name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/sbin:/sbin:/usr/bin:/bin", "LC_ALL=C"}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if m.AsRoot != nil && name == "zfs" {
		// mount and umount, which zfs may start, go by the real uid.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{}}
		err = m.AsRoot(cmd.Start)
	} else {
		err = cmd.Start()
	}
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		why := cmp.Or(strings.Join(strings.Fields(stderr.String()), " "), err.Error())
		return "", errors.New(name + " " + args[0] + ": " + why)
	}
	return stdout.String(), nil
}
