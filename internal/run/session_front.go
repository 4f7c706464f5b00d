package run

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/spawn"
	"github.com/belay-sh/belay/internal/textdiff"
	"github.com/belay-sh/belay/internal/tree"
)

// This file holds what a session offers to a front end with tools of its own.

// Role returns the role in force.
func (s *Session) Role() guard.Role {
	role, _ := s.w.Policy.Guard.Find(s.w.Policy.Guard.RoleName)
	return role
}

// Grants reports whether the role has a server's tool, whatever its arguments.
func (s *Session) Grants(server, tool string) bool {
	return s.judge(Tool{Call: agent.Call{Name: tool, Server: server, Tool: tool}}).Rule != guard.RuleRole
}

// judge gives the verdict on a call, and keeps no record of it.
func (s *Session) judge(t Tool) (v guard.Verdict) {
	s.asCaller(t, func(c caller, call guard.Call, conv *guard.Conversation) { v = c.Judge(call, conv) })
	return v
}

func (s *Session) asCaller(t Tool, work func(caller, guard.Call, *guard.Conversation)) {
	_ = s.served(func(r *warm) error { // with no cage there is no call to judge
		e := agent.Event{Dir: s.Caged(t.Dir), Call: s.cagedCall(t)}
		conversation, _ := r.guard.sessions.get(cmp.Or(t.Conversation, s.conversation())) // a call's own path reports that
		work(r.guard.caller(r.guard.config, spawn.Override(r.env, t.Env), e.Dir), guardCall(e), &conversation.Guard)
		return nil
	})
}

// Note tells a model of the cage.
func (s *Session) Note() (note string) {
	_ = s.served(func(r *warm) error { // with no cage there is nothing to tell
		note = r.note()
		return nil
	})
	return note
}

// Getenv returns one of the cage's variables.
func (s *Session) Getenv(name string) (value string, set bool) {
	if r, err := s.current(); err == nil {
		for _, entry := range r.env {
			if value, set = strings.CutPrefix(entry, name+"="); set {
				return value, true
			}
		}
	}
	return "", false
}

// ShellCommand returns the launch of a model's shell text. Models write for bash.
func ShellCommand(text, dir string, env []string) (spawn.Command, error) {
	c, err := shellFor(text, dir, env)
	if _, missing := os.Stat("/bin/bash"); err == nil && missing == nil {
		c.Args[0] = "/bin/bash"
	}
	return c, err
}

// ShellText returns the shell text for a program with arguments.
func ShellText(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = quoteWord(arg)
	}
	return strings.Join(words, " ")
}

// Use carries out work as a call of a tool, and returns the feedback on it.
func (s *Session) Use(ctx context.Context, t Tool, work func() (result string, failed bool, err error)) (feedback string, err error) {
	return s.use(ctx, t, func(*warm) (string, bool, error) { return work() })
}

// Path returns the cage's name for a client's path. It refuses one that is, or leads to,
// a hidden file, which the kernel would show as an empty one.
func (s *Session) Path(name string) (string, error) {
	if name == "" || len(name) > 4096 || strings.Contains(name, "\x00") {
		return "", usagef("%.100q is not a path", name)
	} else if name == "~" || strings.HasPrefix(name, "~/") {
		name = s.w.Env.Home + name[1:]
	}
	path := s.absolute(name)
	if s.Hidden(path) || s.Hidden(realPath(path)) {
		return "", fmt.Errorf("%q is hidden from the cage by the user's policy: %w", path, fs.ErrPermission)
	}
	return s.Caged(path), nil
}

// Shown returns a folder's entries without the hidden ones.
func (s *Session) Shown(dir string, entries []spawn.Entry) []spawn.Entry {
	dir = realPath(s.absolute(dir))
	return slices.DeleteFunc(entries, func(e spawn.Entry) bool { return s.Hidden(filepath.Join(dir, e.Name)) })
}

// The bounds on the work for one patch.
const maxDiffedFile, maxDiffedInAll = 4 << 20, 32 << 20

// Diff writes what the session has changed since a checkpoint, beneath paths if there
// are any. It leaves out git's files and hidden ones. A file that is too large, or that
// the guard would not let a model view, is only named.
func (s *Session) Diff(out io.Writer, since string, paths []string) error {
	var only tree.Paths
	for _, path := range paths {
		name, err := filepath.Rel(s.w.Path, s.absolute(path))
		if err != nil || !filepath.IsLocal(name) {
			return usagef("%.200q is not in the workspace", path)
		} else if name == "." {
			only = nil
			break
		}
		only = append(only, name)
	}
	return s.served(func(r *warm) error {
		mark, err := s.find(r.history, cmp.Or(since, markStart))
		if err == nil {
			_, err = r.history.Sync()
		}
		var changes []tree.Change
		if err == nil {
			err = r.history.SessionChangesSince(s.opts.Name, mark.ID, only, func(c tree.Change) error {
				if !tree.InGit(c.Path) && !s.Hidden(c.Path) {
					changes = append(changes, c)
				}
				return nil
			})
		}
		if err != nil {
			return err
		}
		return s.writePatch(r, out, changes)
	})
}

func (s *Session) writePatch(r *warm, out io.Writer, changes []tree.Change) (err error) {
	judge, left := r.guard.caller(r.guard.config, r.env, r.workDir()), int64(maxDiffedInAll)
	conversation, _ := r.guard.sessions.get(s.conversation()) // a call's own path reports that
	for _, c := range changes {
		from, to := textdiff.Side{Mode: patchMode(c.From)}, textdiff.Side{Mode: patchMode(c.To)}
		view := agent.Event{Dir: r.workDir(), Call: OwnTool("view", map[string]any{"path": c.Path}, s.Caged(c.Path)).Call}
		var why string
		switch size := c.From.Size + c.To.Size; {
		case c.From.Kind == tree.Omitted || c.To.Kind == tree.Omitted:
			why = "it is not in the history"
		case from.Mode == to.Mode && (to.Mode == 0 || c.From.SameContent(c.To)):
			continue
		case size > min(maxDiffedFile, left):
			why = "there is too much to compare"
		case !judge.Judge(guardCall(view), &conversation.Guard).Passes():
			why = "the guard does not let it be read"
		default:
			left -= size
		}
		if why != "" {
			_, err = fmt.Fprintf(out, "[belay: %q has changed, and is not shown, as %s]\n", c.Path, why)
		} else if from.Data, err = r.history.Trees.ReadFile(c.From); err == nil {
			if to.Data, err = r.history.Trees.ReadFile(c.To); err == nil {
				err = textdiff.WritePatch(out, c.Path, from, to, false)
			}
		}
		if err != nil {
			return fmt.Errorf("compare %q: %w", c.Path, err)
		}
	}
	return nil
}

func patchMode(e tree.Entry) uint32 {
	switch {
	case e.Kind == tree.Symlink:
		return 0o120000
	case e.Kind != tree.File:
		return 0
	case e.Perm&0o100 != 0:
		return 0o100755
	}
	return 0o100644
}
