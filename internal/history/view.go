package history

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/protect"
	"github.com/belay-sh/belay/internal/tree"
)

// A view reads one stored tree by path, as protect.Files. What it cannot read
// counts as absent, and the first such failure is kept in *err.
type view struct {
	trees   *tree.Trees
	root    tree.Entry
	host    *protect.Host
	err     *error
	folders map[string][]tree.Entry
	surveys map[protect.Site]*protect.Found
}

func (h *History) view(root tree.Entry, host *protect.Host, err *error) *view {
	return &view{h.Trees, root, host, err, map[string][]tree.Entry{}, map[protect.Site]*protect.Found{}}
}

// split returns the folder and the name of a tree's path.
func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func (v *view) Lookup(path string) tree.Entry {
	if path == "" {
		return v.root
	}
	dir, name := split(path)
	return tree.Find(v.List(dir), name)
}

func (v *view) List(dir string) []tree.Entry {
	entries, ok := v.folders[dir]
	if !ok {
		var err error
		entries, err = v.trees.List(v.Lookup(dir))
		v.folders[dir], *v.err = entries, cmp.Or(*v.err, err)
	}
	return entries
}

func (v *view) Read(path string) []byte { return v.content(v.Lookup(path), gitfile.MaxConfig) }

// content returns nil for a file above the limit.
func (v *view) content(e tree.Entry, limit int64) []byte {
	if e.Size > limit {
		return nil
	}
	data, err := v.trees.ReadFile(e)
	*v.err = cmp.Or(*v.err, err)
	return data
}

func (v *view) survey(site protect.Site) *protect.Found {
	if v.surveys[site] == nil {
		found := protect.Survey(v.host, v, site)
		v.surveys[site] = &found
	}
	return v.surveys[site]
}

// gitFolder returns the git folder at an absolute path as this tree has it. One
// outside the tree is beyond a run's reach, so the disk can stand for it.
func (v *view) gitFolder(abs string) gitfile.Folder {
	if dir, inside := v.host.Rel(abs); inside {
		return storedFolder{v, dir}
	}
	return gitfile.Disk(abs)
}

type storedFolder struct {
	*view
	dir string
}

const maxGitFile = 512 << 20

func (f storedFolder) Read(name string) []byte {
	return f.content(f.Lookup(tree.Join(f.dir, name)), maxGitFile)
}

func (f storedFolder) List(dir string) (names []string) {
	for _, e := range f.view.List(tree.Join(f.dir, dir)) {
		if e.IsDir() {
			e.Name += "/"
		}
		names = append(names, e.Name)
	}
	return names
}

// recalled is the scanner's memory as protect.Files, for a time when the disk
// still agrees with it.
type recalled struct {
	*tree.Scanner
	host *protect.Host
}

func (r recalled) Read(path string) []byte { return r.host.Read(r.host.Abs(path)) }

// host describes what lies around the tree at root.
func (h *History) host(root tree.Entry) *protect.Host {
	home := os.Getenv("HOME")
	host := &protect.Host{
		Workspace: h.Workspace, SharedGit: h.SharedGit, Home: home,
		Configs: []string{"/etc/gitconfig"},
		Read: func(path string) []byte {
			data, _ := gitfile.ReadFile(path, gitfile.MaxConfig)
			return data
		},
		Readlink: func(path string) string {
			target, _ := os.Readlink(path)
			return target
		},
	}
	if shared, _ := h.Trees.Lookup(root, tree.SharedGit); shared.IsDir() {
		host.SharedGit = shared.Target
	}
	for _, file := range []string{
		os.Getenv("GIT_CONFIG_SYSTEM"), os.Getenv("GIT_CONFIG_GLOBAL"), filepath.Join(home, ".gitconfig"),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git/config"),
	} {
		if filepath.IsAbs(file) {
			host.Configs = append(host.Configs, file)
		}
	}
	return host
}

// outerRepo returns the repository whose work tree lies above the workspace,
// and the workspace's path in it.
func outerRepo(workspace string) (repo *gitfile.Repo, prefix string) {
	for dir := workspace; dir != "/"; {
		dir = filepath.Dir(dir)
		if repo, err := gitfile.Open(dir); err == nil {
			return repo, strings.TrimPrefix(workspace[len(dir):], "/")
		}
	}
	return nil, ""
}

// A member is a path as its repository knows it.
type member struct {
	gitDir, common string
	// top is the work tree's path in the tree, and name the path beneath it.
	top, name string
}

// memberOf finds the repository that a path of the work tree belongs to.
func memberOf(workspace string, files protect.Files, survey func(protect.Site) *protect.Found, path string) (member, bool) {
	if tree.InGit(path) {
		return member{}, false
	}
	for top := path; top != ""; {
		if top, _ = split(top); files.Lookup(tree.Join(top, ".git")).Exists() {
			found := survey(protect.Site{Path: top})
			return member{found.GitDir, found.CommonDir, top, strings.TrimPrefix(path[len(top):], "/")}, found.GitDir != ""
		}
	}
	if repo, prefix := outerRepo(workspace); repo != nil {
		return member{repo.GitDir, repo.CommonDir, "", tree.Join(prefix, path)}, true
	}
	return member{}, false
}

func (v *view) memberOf(path string) (member, bool) {
	return memberOf(v.host.Workspace, v, v.survey, path)
}
