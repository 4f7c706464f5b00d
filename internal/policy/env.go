package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Env is the folders that policy depends on. All are absolute, and none need exist.
type Env struct {
	// Dir is the current folder.
	Dir  string
	Home string
	// ConfigDir is $XDG_CONFIG_HOME/belay and StateDir is $XDG_STATE_HOME/belay.
	ConfigDir, StateDir string
}

func (e Env) userFile() string { return filepath.Join(e.ConfigDir, "config.toml") }

// FromEnvironment returns the Env of this process. If the current folder has
// been deleted, Dir is $PWD.
func FromEnvironment() (Env, error) {
	// os.Getwd prefers $PWD, whose symlinks would give ".." another meaning.
	dir, err := syscall.Getwd()
	if err != nil {
		if dir = os.Getenv("PWD"); !filepath.IsAbs(dir) {
			return Env{}, fmt.Errorf("find the current folder: %w; cd into one that exists", err)
		}
	}
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		if home = accountHome(); home == "" {
			return Env{}, errors.New("the home folder is unknown; set HOME to its absolute path")
		}
	}
	xdg := func(variable, fallback string) string {
		if base := os.Getenv(variable); filepath.IsAbs(base) {
			return filepath.Join(base, "belay")
		}
		return filepath.Join(home, fallback, "belay")
	}
	return Env{
		Dir:       filepath.Clean(dir),
		Home:      filepath.Clean(home),
		ConfigDir: xdg("XDG_CONFIG_HOME", ".config"),
		StateDir:  xdg("XDG_STATE_HOME", ".local/state"),
	}, nil
}

// accountHome returns this user's home in /etc/passwd, or "". It misses
// accounts that come from a directory service, which would take cgo.
func accountHome() string {
	passwd, err := os.ReadFile("/etc/passwd")
	if err != nil {
		return ""
	}
	return homeInPasswd(string(passwd), os.Getuid())
}

func homeInPasswd(passwd string, uid int) string {
	for line := range strings.Lines(passwd) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[2] == strconv.Itoa(uid) && filepath.IsAbs(fields[5]) {
			return filepath.Clean(fields[5])
		}
	}
	return ""
}
