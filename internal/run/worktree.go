package run

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// The repository may be an agent's work, so git runs in a cage, with no hooks. Only the
// checkout starts other programs, the user's filters, and it cannot write the repository.
const (
	quietGit    = `git -c core.hooksPath=/dev/null -c core.fsmonitor=false `
	addWorktree = `
		git rev-parse --verify -q HEAD >/dev/null || { git rev-parse --git-dir >/dev/null && echo 'the repository has no commit yet; make one' >&2; exit 1; }
		if git show-ref --verify -q "refs/heads/$2"; then set -- "$1" "$2"; else set -- -b "$2" "$1"; fi
		exec ` + quietGit + `worktree add -q --no-checkout "$@"`
	checkOut = `exec ` + quietGit + `-c submodule.recurse=false read-tree -u --reset HEAD`
)

// EnterWorktree makes w the linked worktree that the policy names, if it names one, and
// first creates that unless it exists. The policy stays that of the workspace.
func (w *Workspace) EnterWorktree() (created bool, err error) {
	name := w.Policy.Worktree
	if name == "" {
		return false, nil
	}
	gitDir, dir, err := w.worktreePlace(name)
	if err != nil {
		return false, err
	}
	err = os.MkdirAll(filepath.Dir(dir), 0o777)
	if err == nil {
		dir = realPath(filepath.Dir(dir)) + "/" + name
		created, err = w.ensureWorktree(gitDir, dir)
	}
	if err != nil {
		_ = os.Remove(filepath.Dir(dir)) // unless it holds others
		return false, fmt.Errorf("prepare the worktree %s: %w", name, err)
	}
	w.moveTo(dir)
	return created, nil
}

// worktreePlace returns the repository's git folder, and the worktree's place beside it.
func (w *Workspace) worktreePlace(name string) (gitDir, dir string, _ error) {
	gitDir = filepath.Join(w.Path, ".git")
	if info, err := os.Lstat(gitDir); err == nil && info.IsDir() {
		return gitDir, w.Path + ".worktrees/" + name, nil
	}
	gitDir = sharedGit(w.Path)
	if gitDir == "" {
		return "", "", history.UsageError("--worktree needs the workspace to be the top of a git repository; --stage works anywhere")
	} else if main, _ := workTree(gitDir); main != "" && filepath.Base(gitDir) != ".git" {
		return "", "", history.UsageError("--worktree does not work in a submodule, as the worktree would lie in its parent; use --stage")
	}
	return gitDir, strings.TrimSuffix(strings.TrimSuffix(gitDir, ".git"), "/") + ".worktrees/" + name, nil
}

func (w *Workspace) ensureWorktree(gitDir, dir string) (created bool, err error) {
	// Runs that start together take turns, so that none finds half a worktree.
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return false, err
	}
	defer func() { _ = parent.Close() }()
	for errors.Is(syscall.Flock(int(parent.Fd()), syscall.LOCK_EX), syscall.EINTR) {
	}
	if err := os.Mkdir(dir, 0o777); errors.Is(err, fs.ErrExist) {
		return false, w.checkWorktree(gitDir, dir)
	} else if err != nil {
		return false, err
	}
	err = interruptibly(context.Background(), func(ctx context.Context) error { return w.createWorktree(ctx, gitDir, dir) })
	if err != nil {
		// Nothing in it is anyone's work yet.
		if sharedGit(dir) == gitDir {
			_ = os.RemoveAll(pointer(filepath.Join(dir, ".git"), "gitdir: "))
		}
		_ = os.RemoveAll(dir)
	}
	return true, err
}

func (w *Workspace) checkWorktree(gitDir, dir string) error {
	if sharedGit(dir) != gitDir {
		return fmt.Errorf("%q exists, and is no worktree of this repository; move it away, or choose another name", dir)
	}
	_, err := os.Lstat(filepath.Join(pointer(filepath.Join(dir, ".git"), "gitdir: "), "index"))
	if err != nil && !store.Exists(w.Env.StateDir, dir) {
		return fmt.Errorf("its checkout was never finished; remove it with `git worktree remove --force %s`", dir)
	}
	return nil
}

func (w *Workspace) createWorktree(ctx context.Context, gitDir, dir string) error {
	if err := w.cagedGit(ctx, dir, w.Path, gitDir, addWorktree); err != nil {
		return err
	}
	own := pointer(filepath.Join(dir, ".git"), "gitdir: ")
	if sharedGit(dir) != gitDir {
		return errors.New("git made a worktree that does not lead back to this repository")
	}
	config := func() []byte {
		data, _ := gitfile.ReadFile(filepath.Join(own, "config.worktree"), gitfile.MaxConfig)
		return data
	}
	before := config()
	if err := w.cagedGit(ctx, dir, dir, own, checkOut); err != nil {
		return err
	}
	if sharedGit(dir) != gitDir || !bytes.Equal(before, config()) {
		return errors.New("one of git's filters changed the worktree's configuration during the checkout; look at the filters in the repository's config")
	}
	return copyListed(w.Path, dir, w.Policy.WorktreeCopy)
}

// cagedGit runs a script in start, where it can write only the worktree and gitDir.
func (w *Workspace) cagedGit(ctx context.Context, worktree, start, gitDir, script string) error {
	var stderr capped
	redact := w.Redactor().Redact
	own := *w
	own.Path, own.Policy.Caches, own.Policy.Credentials = worktree, false, nil
	// The repository may lie where a cage sees nothing, such as /tmp.
	own.Policy.Read = slices.Concat(w.Policy.Read, []string{w.Path, cmp.Or(sharedGit(w.Path), w.Path)})
	own.Policy.Read = slices.DeleteFunc(own.Policy.Read, func(path string) bool { return tree.Within(realPath(path), gitDir) })
	own.Policy.Write = []string{gitDir}
	status, err := own.runAside(ctx, aside{
		args: []string{"/bin/sh", "-c", `cd "$3" || exit; ` + script, "sh", worktree, w.Policy.Worktree, start}, dir: worktree,
		audit: &audit.Recorder{Log: w.Audit(), Redact: redact}, stdout: io.Discard, stderr: &stderr,
		adjust: func(spec *cage.Spec) error {
			spec.Env = slices.DeleteFunc(spec.Env, func(entry string) bool {
				name, _, _ := strings.Cut(entry, "=")
				return slices.Contains([]string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}, name)
			})
			return nil
		},
	})
	if err == nil && status != 0 {
		err = fmt.Errorf("git exited with status %d: %.2000s", status, redact(strings.TrimSpace(stderr.buf.String())))
	}
	return err
}

// moveTo makes the policy's paths in the workspace mean those in dir.
func (w *Workspace) moveTo(dir string) {
	from, p := w.Path, &w.Policy
	if dir == from {
		return
	}
	// moved returns "" for a path that stays: the git folder is shared.
	moved := func(path string) string {
		if real := filepath.Join(realPath(filepath.Dir(path)), filepath.Base(path)); tree.Within(real, from) && !tree.Within(real, from+"/.git") {
			return dir + real[len(from):]
		}
		return ""
	}
	// What is there may be an agent's symlink, which a grant would follow.
	grantable := func(path string) bool {
		real, err := filepath.EvalSymlinks(path)
		return err == nil && real == path
	}
	var write []string
	for _, path := range p.Write {
		if to := moved(path); to == "" || grantable(to) {
			write = append(write, cmp.Or(to, path))
		}
	}
	for _, path := range p.Read {
		if to := moved(path); to != "" && grantable(to) {
			p.Read = append(slices.Clip(p.Read), to)
		}
	}
	for _, path := range p.Hide {
		if to := moved(path); to != "" {
			if _, err := os.Lstat(to); err == nil {
				p.Hide = append(slices.Clip(p.Hide), to)
			}
		}
	}
	if w.Env.Dir = moved(w.Env.Dir); !grantable(w.Env.Dir) {
		w.Env.Dir = dir
	}
	w.Path, p.Write = dir, write
}
