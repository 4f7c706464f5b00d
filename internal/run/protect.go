package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/protect"
	"github.com/belay-sh/belay/internal/tree"
)

// grantedByName returns the tree's paths that --write names.
func (w *Workspace) grantedByName(sharedGit string) (paths []string) {
	for _, path := range w.Policy.Write {
		// The last name stays as it is, since a protected path may be a symlink.
		dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
		path = filepath.Join(dir, filepath.Base(path))
		if rest, ok := strings.CutPrefix(path, w.Path+"/"); ok {
			paths = append(paths, rest)
		} else if rest, ok := strings.CutPrefix(path, sharedGit+"/"); ok && sharedGit != "" {
			paths = append(paths, tree.Join(tree.SharedGit, rest))
		}
	}
	return paths
}

// HeldRecord describes a held file as the audit log does.
func HeldRecord(f history.HeldFile) audit.Record {
	r := audit.Record{
		Time: f.Time, Run: f.Run.String(), Kind: audit.File, Verdict: audit.Ask, Reason: f.Reason,
		Subject: strings.Replace(f.Path, tree.SharedGit, "(shared .git)", 1), Key: audit.KeyOf(audit.File, f.Path, f.Hash),
	}
	if f.Problem != "" {
		r.Verdict, r.Key, r.Reason = audit.Warn, "", f.Reason+"; NOT put back: "+f.Problem
	}
	return r
}

// seal mounts the protected files that are present and untracked, and keeps them
// and the hidden ones mounted until stop is called. built waits for the cage.
func (s *supervisor) seal(built func() error) (stop func(), err error) {
	var seals []cage.Seal
	hidden := s.hiddenFiles()
	isHidden := func(path string) bool { return slices.Contains(hidden, path) }
	for _, path := range hidden {
		seals = append(seals, cage.Seal{Path: path, Hidden: true})
	}
	for _, p := range s.history.Protected() {
		if !isHidden(p.Path) {
			seals = append(seals, cage.Seal{Path: p.Path, Rewritable: p.GitConfig})
		}
	}
	if err := built(); err != nil {
		return nil, err
	}
	sealed, err := s.keeper.start(seals, s.cage.Seal, s.vouch)
	if err != nil {
		return nil, fmt.Errorf("protect the files that the host executes: %w", err)
	}
	if sealed = slices.DeleteFunc(sealed, isHidden); len(sealed) > 0 {
		s.history.Sealed(sealed)
	}
	return s.keeper.stop, nil
}

// hiddenFiles returns the files that --hide names in writable folders, whose
// mounts fall off like a sealed one's.
func (s *supervisor) hiddenFiles() (paths []string) {
	for _, path := range s.Policy.Hide {
		path = realPath(path)
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && s.isWritable(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (w *Workspace) isWritable(path string) bool {
	return tree.Within(path, w.Path) || slices.ContainsFunc(w.Policy.Write, func(dir string) bool { return tree.Within(path, realPath(dir)) })
}

// vouch tells the history that the user has replaced a sealed file, and that it is
// sealed again.
func (s *supervisor) vouch(seal cage.Seal) {
	s.gate.RLock()
	defer s.gate.RUnlock()
	if seal.Rewritable {
		s.history.UserChanged(seal.Path)
		s.history.Sealed([]string{seal.Path})
	} else {
		s.history.UserSaved(seal.Path)
	}
}

// rewriteConfig carries out the command's change to a sealed git config, if every
// key in it is harmless.
func (s *supervisor) rewriteConfig(path string, content []byte) error {
	var refused []string
	err := s.keeper.rewrite(path, func(old []byte) ([]byte, error) {
		var err error
		if refused, err = protect.RefusedKeys(old, content); err == nil && len(refused) > 0 {
			err = fmt.Errorf("%.200q is not among the harmless keys, and git would act on it outside the cage", strings.Join(refused, ", "))
		}
		return content, err
	})
	if err == nil {
		return nil
	}
	name := strings.TrimPrefix(path, s.Path+"/")
	s.audit.Add(audit.Record{Kind: audit.File, Verdict: audit.Deny, Subject: name, Reason: err.Error()})
	return fmt.Errorf("belay: %q stays as it is: %s; use `git -c KEY=VALUE` for one command, or ask the user to set it", name, s.audit.Redact(err.Error()))
}
