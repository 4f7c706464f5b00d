package run

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/tree"
)

// sharedGit returns the git folder outside the workspace that a linked worktree
// shares with its repository, or that a submodule has in its parent's; otherwise
// "". The .git file may have been written by an agent, so it counts only if that
// folder points back to it.
func sharedGit(workspace string) string {
	dotGit := filepath.Join(workspace, ".git")
	own := pointer(dotGit, "gitdir: ")
	if own == "" {
		return ""
	}
	shared := filepath.Dir(filepath.Dir(own))
	if filepath.Base(filepath.Dir(own)) != "worktrees" || pointer(filepath.Join(own, "gitdir"), "") != dotGit || pointer(filepath.Join(own, "commondir"), "") != shared {
		if main, _ := workTree(own); main != workspace {
			return ""
		}
		shared = own
	}
	if tree.Within(shared, workspace) || tree.Within(workspace, shared) {
		return ""
	}
	return shared
}

func workTree(gitDir string) (path string, bare bool) {
	config, _ := gitfile.ReadFile(filepath.Join(gitDir, "config"), gitfile.MaxConfig)
	return gitfile.WorkTree(gitDir, config)
}

// pointer returns the real path that a one-line file of git's names, or "".
func pointer(file, prefix string) string {
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(f, 8192))
	path, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Dir(file) + "/" + path
	}
	path, _ = filepath.EvalSymlinks(path)
	return path
}

// othersInSharedGit lists what a linked worktree has no business writing in the
// git folder that it shares: other worktrees' state. Hooks and config are sealed.
func othersInSharedGit(shared, workspace string) (paths []string) {
	own := pointer(filepath.Join(workspace, ".git"), "gitdir: ")
	var names []string
	if _, bare := workTree(shared); own != shared && !bare {
		names = []string{"config.worktree", "modules", "HEAD", "index"}
	}
	worktrees, _ := os.ReadDir(filepath.Join(shared, "worktrees"))
	for _, e := range worktrees {
		names = append(names, filepath.Join("worktrees", e.Name()))
	}
	for _, name := range names {
		path := filepath.Join(shared, name)
		// A grant follows symlinks, and an earlier run could have made this one.
		if info, err := os.Lstat(path); err == nil && path != own && (info.IsDir() || info.Mode().IsRegular()) {
			paths = append(paths, path)
		}
	}
	return paths
}
