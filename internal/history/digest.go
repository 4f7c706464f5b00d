package history

import (
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/tree"
)

// BulkSize is how many paths of a rebuildable folder may change before they are only counted.
const BulkSize = 20

// Plain reports whether a [Digest] could add nothing to the counts.
func (c Counts) Plain() bool { return c.Git == 0 && c.Added+c.Modified+c.Deleted+c.Folders <= BulkSize }

// A Digest tells changes as a person would: git's by their meaning, and those in
// dependency and build folders by the folder.
type Digest struct {
	// Counts leaves out the Bulk.
	Counts Counts
	Bulk   []Bulk
	Repos  []RepoChange
}

// A Bulk is a rebuildable folder in which many paths have changed.
type Bulk struct {
	Path string
	Counts
}

// A RepoChange is what became of one git folder.
type RepoChange struct {
	Path          string
	Made, Deleted bool
	// Switched is the ref that HEAD has come to name, or "HEAD" if it has been detached.
	Switched string
	Moves    []gitfile.Move
}

// Digest sums up some changes, of which from and to are the two sides.
func (h *History) Digest(from, to Checkpoint, changes func(visit func(tree.Change) error) error) (d Digest, err error) {
	var bulk []Bulk
	inGit := map[string][]string{}
	err = changes(func(c tree.Change) error {
		switch dir := tree.GitFolder(c.Path); {
		case tree.InGit(c.Path):
			if d.Counts.count(c); inGit[dir] == nil {
				d.Repos, inGit[dir] = append(d.Repos, RepoChange{Path: dir}), []string{}
			}
			if name := strings.TrimPrefix(c.Path, dir+"/"); !strings.HasPrefix(name, "objects/") {
				inGit[dir] = append(inGit[dir], name)
			}
		case c.Rebuildable == "":
			d.Counts.count(c)
		case len(bulk) == 0 || bulk[len(bulk)-1].Path != c.Rebuildable:
			bulk = append(bulk, Bulk{Path: c.Rebuildable})
			fallthrough
		default:
			bulk[len(bulk)-1].count(c)
		}
		return nil
	})
	for _, b := range bulk {
		if c := &d.Counts; !b.Plain() {
			d.Bulk = append(d.Bulk, b)
		} else {
			c.Added, c.Modified, c.Deleted, c.Folders = c.Added+b.Added, c.Modified+b.Modified, c.Deleted+b.Deleted, c.Folders+b.Folders
		}
	}
	for i := range d.Repos {
		h.explainRepo(&d.Repos[i], from, to, inGit[d.Repos[i].Path])
	}
	return d, err
}

// explainRepo says less where something cannot be read.
func (h *History) explainRepo(r *RepoChange, from, to Checkpoint, paths []string) {
	var ignored error
	before, after := storedFolder{h.view(from.Root, nil, &ignored), r.Path}, storedFolder{h.view(to.Root, nil, &ignored), r.Path}
	r.Made, r.Deleted = !before.Lookup(r.Path).Exists(), !after.Lookup(r.Path).Exists()
	if r.Made || r.Deleted {
		return
	}
	dir := h.Workspace + "/" + r.Path
	if r.Path == tree.SharedGit {
		dir = after.Lookup(r.Path).Target
	}
	objects := gitfile.OpenObjects(dir + "/objects")
	defer objects.Close()
	// A stage's commits, and those of a folder that has been wiped since, are only in history.
	objects.Loose = func(name string) []byte { return after.Read("objects/" + name) }
	r.Moves = gitfile.Moves(before, after, paths, objects)

	old, wasRef := strings.CutPrefix(strings.TrimSpace(string(before.Read("HEAD"))), "ref: ")
	if head, isRef := strings.CutPrefix(strings.TrimSpace(string(after.Read("HEAD"))), "ref: "); isRef && head != old {
		r.Switched = head
	} else if wasRef && !isRef && head != "" {
		r.Switched = "HEAD"
	}
}

// DigestStep is Digest for one step.
func (h *History) DigestStep(s *Step) (Digest, error) {
	if s.Counts.Plain() || s.Counts.Git == 0 && !s.Is(Inner) {
		return Digest{Counts: s.Counts}, nil
	}
	var paths tree.Paths
	if !s.Is(Inner) {
		paths = tree.Paths{".git", tree.SharedGit}
	}
	d, err := h.Digest(s.Before, s.After, func(visit func(tree.Change) error) error { return h.Changes(s.Before, s.After, paths, visit) })
	if paths != nil {
		d.Counts = s.Counts
	}
	return d, err
}
