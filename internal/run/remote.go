package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/cage/plan"
	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/remote"
	"github.com/belay-sh/belay/internal/remote/refs"
)

// RemoteHelper is the name under which git starts belay, for a remote that the
// supervisor serves.
const RemoteHelper = "git-remote-belay"

// maxGitClients leaves most of the cage's socket to hooks.
const maxGitClients = maxInsideClients / 2

// remotes is what a run keeps for --git-remote.
type remotes struct {
	served map[string]served
	// files is a folder with the helper, and the settings that lead git to it.
	files string

	mu      sync.Mutex
	clients map[net.Conn]bool // nil once the run is over
}

type served struct{ fetch, push *remote.Mirror }

// HelpGit is the remote helper, for the remote with that name.
func HelpGit(name string) error {
	return remote.Help(os.Stdin, os.Stdout, func(service string) (*net.UnixConn, error) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: os.Getenv(socketVariable)})
		if err == nil {
			_, err = fmt.Fprintf(conn, `{"op":%q,"name":%s}`, service, jsonString(name))
		}
		if err != nil {
			return nil, fmt.Errorf("ask the run's supervisor: %w; this helper works only inside `belay run --git-remote`", err)
		}
		return conn, nil
	})
}

func (s *supervisor) gitDir() string {
	return cmp.Or(s.history.SharedGit, filepath.Join(s.Path, ".git"))
}

// leadGit makes git in the cage use the helper, for this repository alone. The
// remote keeps its URL, by which programs such as gh know the project.
func (s *supervisor) leadGit(spec *cage.Spec) error {
	if len(s.Policy.GitRemotes) == 0 {
		return nil
	}
	if s.remotes.files == "" {
		if err := s.writeGitFiles(); err != nil {
			return fmt.Errorf("prepare --git-remote: %w", err)
		}
	}
	const variable = "GIT_CONFIG_PARAMETERS"
	settings := plan.Getenv(spec.Env, variable)
	for _, more := range []string{"", "/worktrees/*"} {
		settings += plan.GitInclude(cmp.Or(s.history.SharedGit, filepath.Join(s.workDir(), ".git")), more, s.remotes.files+"/config")
	}
	spec.Read = append(slices.Clip(spec.Read), s.remotes.files)
	setEnv(spec, []string{variable + "=" + strings.TrimSpace(settings), "PATH=" + cmp.Or(plan.Getenv(spec.Env, "PATH"), "/usr/bin:/bin") + ":" + s.remotes.files})
	return nil
}

func (s *supervisor) writeGitFiles() error {
	dir, err := os.MkdirTemp(realPath("/tmp"), "belay-git-")
	if err != nil {
		return err
	}
	s.remotes.files = dir
	s.onClose(func() { _ = os.RemoveAll(dir) })
	config := gitfile.AppendSetting(nil, gitfile.Setting{Key: "protocol.belay.allow", Value: "always"})
	for _, name := range s.Policy.GitRemotes {
		config = gitfile.AppendSetting(config, gitfile.Setting{Key: "remote." + name + ".vcs", Value: "belay"})
	}
	helper := filepath.Join(dir, RemoteHelper)
	// A child that was forked meanwhile would keep the script open, and too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return errors.Join(
		os.WriteFile(dir+"/config", config, 0o444), os.WriteFile(helper, []byte("#!/bin/sh\nexec belay "+RemoteHelper+" \"$1\"\n"), 0o555),
		os.Chmod(dir+"/config", 0o444), os.Chmod(helper, 0o555), os.Chmod(dir, 0o755),
	)
}

// openRemotes fixes each remote's URL. It needs the run's first checkpoint.
func (s *supervisor) openRemotes() error {
	if len(s.Policy.GitRemotes) == 0 {
		return nil
	}
	r, mirrors := &s.remotes, map[string]*remote.Mirror{}
	r.served, r.clients = map[string]served{}, map[net.Conn]bool{}
	s.onClose(func() {
		r.mu.Lock()
		for conn := range r.clients {
			_ = conn.Close()
		}
		r.clients = nil
		r.mu.Unlock()
		for _, m := range mirrors {
			m.Close()
		}
	})
	config, err := s.mirrorConfig()
	if err != nil {
		return err
	}
	for _, name := range s.Policy.GitRemotes {
		fetch, push, err := s.remoteURLs(name, config)
		if err != nil {
			return fmt.Errorf("--git-remote %s: %w", name, err)
		}
		for _, config.URL = range []string{fetch, push} {
			if mirrors[config.URL] == nil {
				m := remote.New(config)
				mirrors[config.URL], s.onStart = m, append(s.onStart, func() { go m.Warm() })
			}
		}
		r.served[name] = served{mirrors[fetch], mirrors[push]}
	}
	return nil
}

// serveGit carries out a fetch or a push for whatever is on the cage's socket.
func (s *supervisor) serveGit(service, name string, conn net.Conn, input io.Reader) {
	r := &s.remotes
	mirrors, ok := r.served[name]
	if !ok {
		remote.Refuse(conn, fmt.Sprintf("this run does not serve the remote %.80q; --git-remote NAME grants one", name))
		return
	}
	if !r.admit(conn) {
		remote.Refuse(conn, fmt.Sprintf("at most %d fetches and pushes go on at once; try again", maxGitClients))
		return
	}
	defer r.dismiss(conn)
	client := patient{conn, input}
	record := audit.Record{Kind: audit.Git, Verdict: audit.Allow, Subject: "fetch " + name}
	var err error
	if service == remote.UploadPack {
		err = mirrors.fetch.Fetch(client)
	} else {
		var pushes []*remote.Push
		pushes, err = mirrors.push.Receive(client, func(pushes []*remote.Push, atomic bool) { s.judgePush(name, pushes, atomic) })
		for _, p := range pushes {
			if p.Sent && p.Refusal != "" {
				s.audit.Add(audit.Record{Kind: audit.Git, Verdict: audit.Warn, Subject: pushText(name, p), Reason: "not taken: " + p.Refusal})
			}
		}
		if record.Subject = "push " + name; err == nil {
			return
		}
	}
	if err != nil {
		record.Verdict, record.Reason = audit.Warn, err.Error()
	}
	s.audit.Add(record)
}

func (r *remotes) admit(conn net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clients == nil || len(r.clients) == maxGitClients {
		return false
	}
	r.clients[conn] = true
	return true
}

func (r *remotes) dismiss(conn net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clients, conn)
}

// A patient client may be silent for as long as a slow pre-push hook takes.
type patient struct {
	conn  net.Conn
	input io.Reader
}

const gitPatience = time.Hour

func (p patient) Read(b []byte) (int, error) {
	_ = p.conn.SetReadDeadline(time.Now().Add(gitPatience))
	return p.input.Read(b)
}

func (p patient) Write(b []byte) (int, error) {
	_ = p.conn.SetDeadline(time.Now().Add(gitPatience))
	return p.conn.Write(b)
}

func pushText(name string, p *remote.Push) string {
	switch p.Change {
	case refs.Delete:
		return fmt.Sprintf("push %s: delete %s (%.12s)", name, p.Ref, p.Old)
	case refs.Create:
		return fmt.Sprintf("push %s: create %s at %.12s", name, p.Ref, p.New)
	case refs.Advance:
		return fmt.Sprintf("push %s: advance %s %.12s..%.12s", name, p.Ref, p.Old, p.New)
	}
	return fmt.Sprintf("push %s: rewrite %s %.12s...%.12s", name, p.Ref, p.Old, p.New)
}

// judgePush refuses what the rules deny, and holds what they ask about until the
// user has approved those very commits.
func (s *supervisor) judgePush(name string, pushes []*remote.Push, atomic bool) {
	records, approvals, stopped := make([]audit.Record, len(pushes)), s.audit.Log.Approvals(), false
	for i, p := range pushes {
		r := audit.Record{Kind: audit.Git, Verdict: audit.Allow, Subject: pushText(name, p)}
		switch action, pattern := s.Policy.Push.Judge(p.Update); {
		case action == refs.Allow && pattern != "":
			r.Rule = "push_allow " + pattern
		case action == refs.Ask:
			r.Verdict, r.Reason = audit.Ask, p.Why()
			if r.Key = audit.KeyOf(audit.Git, s.remotes.served[name].push.URL, p.Ref, p.Old, p.New); pattern != "" {
				r.Reason = "the policy has push_ask " + pattern
			}
		case action != refs.Allow:
			r.Verdict, r.Rule = audit.Deny, "push_deny "+pattern
		}
		records[i] = r
		stopped = stopped || r.Verdict != audit.Allow && !slices.ContainsFunc(approvals, func(a audit.Approval) bool { return a.Key == r.Key })
	}
	for i, p := range pushes {
		r := records[i]
		// An approval is not spent on a push that cannot go ahead.
		waits := atomic && stopped
		switch {
		case waits && (r.Verdict == audit.Allow || slices.ContainsFunc(approvals, func(a audit.Approval) bool { return a.Key == r.Key })):
			p.Refusal = "another ref of this atomic push was refused"
			continue
		case r.Verdict == audit.Deny:
			p.Refusal = "belay: refused by " + r.Rule
			p.Advice = fmt.Sprintf("belay: the user's policy refuses this push of %s. Do not look for another way to make it.", p.Ref)
		case r.Verdict == audit.Ask && s.audit.Log.Use(r.Key):
			r.Verdict, r.Reason = audit.Allow, "approved"
		case r.Verdict == audit.Ask:
			p.Refusal = "belay: held for approval, as " + r.Reason
			p.Advice = fmt.Sprintf("belay: %s is held as %s. Ask the user to run `belay approve %[2]s` in their own terminal; "+
				"the same push of the same commit then passes once. A new branch needs no approval by default.", p.Ref, audit.ID(r.Key))
		}
		s.guard.add(r)
	}
}
