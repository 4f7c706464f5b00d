package limit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// startScope never looks in PATH or at the caller's variables: either can name a
// program that a caged command wrote.
func (host) startScope(unit string) error {
	for _, busctl := range []string{"/usr/bin/busctl", "/bin/busctl", "/run/current-system/sw/bin/busctl"} {
		if _, err := os.Stat(busctl); err == nil {
			return callManager(busctl, managerAddress(os.Geteuid()), unit)
		}
	}
	return errors.New("busctl is not installed")
}

// managerAddress returns the bus of the systemd that serves a user.
func managerAddress(uid int) string {
	if uid == 0 {
		return "unix:path=/run/dbus/system_bus_socket"
	}
	return "unix:path=/run/user/" + strconv.Itoa(uid) + "/bus"
}

func callManager(busctl, address, unit string) error {
	ctx, cancel := context.WithTimeout(context.Background(), scopeWait)
	defer cancel()
	cmd := exec.CommandContext(ctx, busctl, "--address="+address, "--allow-interactive-authorization=no", "call",
		"org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail",
		"4", // properties
		"Description", "s", "belay run",
		"PIDs", "au", "1", strconv.Itoa(os.Getpid()),
		// This also keeps systemd from stopping the whole scope after an OOM kill.
		"Delegate", "b", "true",
		"CollectMode", "s", "inactive-or-failed",
		"0", // further units
	)
	cmd.Env, cmd.Dir = []string{}, "/"
	out, err := cmd.CombinedOutput()
	if text := strings.TrimSpace(string(out)); err != nil && text != "" {
		return fmt.Errorf("busctl: %s", text)
	}
	return err
}
