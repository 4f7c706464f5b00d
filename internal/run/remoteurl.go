package run

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/ignore"
	"github.com/belay-sh/belay/internal/remote"
	"github.com/belay-sh/belay/internal/secret"
	"github.com/belay-sh/belay/internal/tree"
)

func (w *Workspace) mirrorsDir() string { return filepath.Join(w.storeDir(), "remotes") }

// CollectMirrors removes belay's copies of remotes that have gone unused for as long
// as history is kept, and returns how many.
func (w *Workspace) CollectMirrors(dryRun bool) (int, error) {
	return remote.Collect(w.mirrorsDir(), w.Policy.Keep, dryRun)
}

// usersSetting returns a key of the repository's config as the user had it, whatever
// a run has made of it since, unless they have approved that. It needs the run's
// first checkpoint.
func (s *supervisor) usersSetting(key string) ([]string, error) {
	setting, err := s.history.GitSetting(key)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(setting.Present, setting.Users) {
		shown, id, err := s.holdSetting(key, setting.Present)
		if id == "" {
			return setting.Present, err
		}
		s.notify(fmt.Sprintf("a run has set %s to %q, so belay goes by what you had; `belay approve %s` accepts the change", key, shown, id))
	}
	if s.setElsewhere(key, setting.Users) {
		shown, id, err := s.holdSetting(key, setting.Users)
		if id != "" {
			err = fmt.Errorf("%s became %q during a run in another worktree; set it back, or accept it with `belay approve %s`", key, shown, id)
		}
		return setting.Users, err
	}
	return setting.Users, nil
}

// holdSetting returns the id under which a run's setting is held, or none if the user
// has approved it, which then lasts.
func (s *supervisor) holdSetting(key string, values []string) (shown, id string, err error) {
	shown = s.audit.Redact(printable(cut(strings.Join(values, " "), 500)))
	r := audit.Record{
		Kind: audit.Git, Verdict: audit.Ask, Subject: fmt.Sprintf("use %s = %q", key, shown), Reason: "a run set it",
		Key: audit.KeyOf(audit.Git, append([]string{key}, values...)...),
	}
	approvals := s.audit.Log.Approvals()
	if i := slices.IndexFunc(approvals, func(a audit.Approval) bool { return a.Key == r.Key }); i >= 0 {
		if !approvals[i].Always {
			err = s.audit.Log.Approve(audit.Approval{Time: time.Now(), Kind: r.Kind, Subject: r.Subject, Key: r.Key, Always: true})
		}
		return shown, "", err
	}
	s.audit.Add(r)
	return shown, audit.ID(r.Key), nil
}

// remoteURLs returns where a remote is fetched from and pushed to.
func (s *supervisor) remoteURLs(name string, config remote.Config) (fetch, push string, err error) {
	urls, err := s.usersSetting("remote." + name + ".url")
	if err != nil {
		return "", "", err
	}
	pushURLs, err := s.usersSetting("remote." + name + ".pushurl")
	if len(pushURLs) == 0 {
		pushURLs = urls
	}
	switch {
	case err != nil:
		return "", "", err
	case len(urls) == 0:
		return "", "", errors.New("the workspace's repository has no such remote of yours; add it with `git remote add`, while no run is alive")
	case len(pushURLs) > 1:
		return "", "", errors.New("it pushes to several URLs; make a remote for each")
	}
	if slices.ContainsFunc(slices.Concat(urls, pushURLs), holdsLogin) {
		s.notify(fmt.Sprintf("the URL of the remote %s holds a login, which the cage can read in the repository's config; move it to a credential helper", name))
	}
	if fetch, err = s.checkURL(urls[0]); err == nil {
		push, err = s.checkURL(pushURLs[0])
	}
	return fetch, push, err
}

// holdsLogin reports whether a URL has a password, or a token in place of the user's name.
func holdsLogin(address string) bool {
	const minToken = 32
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	password, _ := u.User.Password()
	return password != "" || strings.HasPrefix(u.Scheme, "http") && len(u.User.Username()) >= minToken
}

// checkURL makes a local path absolute. Git runs the hooks of a repository there, so
// it must be one that the cage cannot write.
func (s *supervisor) checkURL(address string) (string, error) {
	local, isFile := strings.CutPrefix(address, "file://")
	switch host, _, hasColon := strings.Cut(address, ":"); {
	case address == "" || address[0] == '-' || strings.ContainsAny(address, "\n\x00"):
		return "", fmt.Errorf("%q is not a URL; set one with `git remote set-url`", s.audit.Redact(address))
	case isFile:
		if plain, err := url.PathUnescape(local); err == nil {
			local = plain
		}
		local = local[max(strings.IndexByte(local, '/'), 0):]
	case hasColon && !strings.Contains(host, "/"):
		return address, nil
	case strings.HasPrefix(local, "~/"):
		local = s.Env.Home + local[1:]
	}
	if !filepath.IsAbs(local) {
		local = filepath.Join(s.Path, local)
	}
	local = filepath.Clean(local)
	// Git tries the name with .git after it too.
	for _, name := range []string{local, local + ".git"} {
		holdsWritable := slices.ContainsFunc(append([]string{s.Path, s.gitDir()}, s.Policy.Write...), func(dir string) bool {
			return tree.Within(realPath(dir), realPath(name))
		})
		if holdsWritable || s.cageMayWrite(name) {
			return "", fmt.Errorf("the cage can write to %q, whose hooks git would run outside it; move that repository, or leave the flag out", name)
		}
	}
	return local, nil
}

// cageMayWrite reports whether the cage could change a path, or where it leads.
func (s *supervisor) cageMayWrite(name string) bool {
	return !filepath.IsAbs(name) || s.exposed(name) || tree.Within(realPath(name), s.gitDir())
}

// mirrorConfig returns all but the URL.
func (s *supervisor) mirrorConfig() (remote.Config, error) {
	format, err := s.history.GitSetting("extensions.objectformat")
	redact := secret.NewRedactor(os.Environ(), nil).Redact
	config := remote.Config{
		Dir: s.mirrorsDir(), Env: append(os.Environ(), "PATH="+strings.Join(s.safePath(), ":")),
		SHA256: slices.Contains(format.Present, "sha256"), Clean: func(text string) string { return printable(redact(text)) },
		Check: func(address string) error {
			_, err := s.checkURL(address)
			return err
		},
	}
	read := func(name string) []byte {
		if s.cageMayWrite(name) {
			err = fmt.Errorf("--git-remote: the cage can write to %q, and git outside it would obey that file; take the grant back, or the include out", name)
		}
		data, _ := gitfile.ReadFile(name, gitfile.MaxConfig)
		return data
	}
	// Settings that are for the user's repository must apply to belay's copy too.
	gitPaths(userGitConfigs(s.Env.Home, os.Environ()), s.Env.Home, read, func(key, name string) bool {
		if _, condition, _, _ := gitfile.SplitKey(key); inGitDir(condition, s.gitDir(), s.Env.Home) {
			config.Includes = append(config.Includes, name)
			return true
		}
		return key == "include.path" || strings.HasPrefix(key, "includeif.hasconfig:")
	})
	return config, err
}

// inGitDir reports whether a condition of includeIf is about that git folder.
func inGitDir(condition, gitDir, home string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		pattern = realPath(home) + "/" + rest
	} else if !strings.HasPrefix(pattern, "/") {
		pattern = "**/" + pattern
	}
	if kind == "gitdir/i" {
		pattern, gitDir = strings.ToLower(pattern), strings.ToLower(gitDir)
	} else if kind != "gitdir" {
		return false
	}
	matched, _ := ignore.Parse([]byte(pattern)).Match(strings.TrimPrefix(gitDir, "/"), true)
	return matched
}
