package usertest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/cagetest"
)

// offlineVariable is set for a process whose loopback is still down.
const offlineVariable = "BELAY_TEST_OFFLINE"

// Offline reports whether this process has no network but loopback.
func Offline() bool {
	links, err := net.Interfaces()
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			return false
		}
	}
	return err == nil
}

// goOffline has cmd start in new network and mount namespaces, as an ordinary user with the
// capabilities that finishOffline needs.
func goOffline(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Env, offlineVariable+"=1")
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN}}
	if uid, gid := os.Geteuid(), os.Getegid(); uid == 0 {
		attr.Credential = &syscall.Credential{Uid: cagetest.UID, Gid: cagetest.UID}
	} else {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	}
	cmd.SysProcAttr = attr
}

// finishOffline raises loopback and starts the program again with no capability,
// if goOffline started it.
func finishOffline() error {
	if os.Getenv(offlineVariable) == "" {
		return nil
	}
	runtime.LockOSThread()
	socket, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	request, requestErr := unix.NewIfreq("lo")
	self, selfErr := os.Executable()
	if err := errors.Join(socketErr, requestErr, selfErr, os.Unsetenv(offlineVariable)); err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	if err := ownTemp(); err != nil {
		return fmt.Errorf("mount a /tmp: %w", err)
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

// ownTemp replaces /tmp, where agents leave sockets and a .git whatever TMPDIR says.
func ownTemp() error {
	kit := os.Getenv(kitVariable)
	temp := kit + "/tmp"
	if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), os.Mkdir(temp, 0o755)); err != nil {
		return err
	}
	for _, dir := range []string{kit, os.Getenv("BELAY_TEST_AGENTS")} {
		if rest, ok := strings.CutPrefix(dir, "/tmp/"); ok {
			if err := errors.Join(os.MkdirAll(temp+"/"+rest, 0o755), unix.Mount(dir, temp+"/"+rest, "", unix.MS_BIND, "")); err != nil {
				return err
			}
		}
	}
	return errors.Join(unix.Mount(temp, "/tmp", "", unix.MS_BIND|unix.MS_REC, ""), os.Chdir(kit))
}
