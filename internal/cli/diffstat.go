package cli

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/belay-sh/belay/internal/textdiff"
	"github.com/belay-sh/belay/internal/tree"
)

// A fileStat is one row of diff --stat and diff --json.
type fileStat struct {
	jsonPath
	Change string `json:"change"`
	Kind   string `json:"kind"`
	// Text is set if the lines were counted.
	Text    bool `json:"text"`
	Added   int  `json:"lines_added"`
	Deleted int  `json:"lines_deleted"`
}

func kindName(kinds ...tree.Kind) string {
	i := slices.IndexFunc(kinds, func(k tree.Kind) bool { return k != tree.Absent })
	switch kinds[max(i, 0)] {
	case tree.File:
		return "file"
	case tree.Dir:
		return "folder"
	case tree.Symlink:
		return "symlink"
	case tree.FIFO:
		return "fifo"
	}
	return "unsaved"
}

// statRow leaves the lines uncounted.
func statRow(c tree.Change) fileStat {
	row := fileStat{jsonPath: toJSONPath(c.Path), Change: "modified", Kind: kindName(c.To.Kind, c.From.Kind)}
	if !c.From.Exists() {
		row.Change = "added"
	} else if !c.To.Exists() {
		row.Change = "deleted"
	}
	return row
}

func statOf(t *tree.Trees, c tree.Change) (fileStat, error) {
	row := statRow(c)
	if !isComparable(c) || c.From.SameContent(c.To) || c.From.Kind != tree.File && c.To.Kind != tree.File {
		return row, nil
	}
	from, to, err := readSides(t, c)
	if row.Text = err == nil && textdiff.IsText(from.Data) && textdiff.IsText(to.Data); row.Text {
		row.Added, row.Deleted = textdiff.Count(from.Data, to.Data)
	}
	return row, err
}

func (a *app) diffJSON(t *tree.Trees, changes []tree.Change) error {
	for _, c := range changes {
		row, err := statOf(t, c)
		if err == nil {
			err = writeJSON(a.out, row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// detail is the last column of a row.
func (row fileStat) detail(c tree.Change) string {
	var parts []string
	switch from := kindName(c.From.Kind); {
	case row.Change == "modified" && from != row.Kind && isSaved(c):
		parts = append(parts, from+" -> "+row.Kind)
	case row.Text:
		parts = append(parts, fmt.Sprintf("+%d -%d", row.Added, row.Deleted))
	case c.To.Kind == tree.Omitted:
		parts = append(parts, "not saved: "+c.To.Why.String())
	case c.From.Kind == tree.Omitted:
		parts = append(parts, "not saved before: "+c.From.Why.String())
	case row.Kind == "file" && row.Change != "modified":
		parts = append(parts, size(max(c.From.Size, c.To.Size)))
	case row.Kind == "file" && !c.From.SameContent(c.To):
		parts = append(parts, size(c.From.Size)+" -> "+size(c.To.Size))
	case row.Kind != "file":
		parts = append(parts, row.Kind)
	}
	if c.From.Kind == c.To.Kind && c.From.Perm != c.To.Perm {
		parts = append(parts, fmt.Sprintf("mode %o -> %o", c.From.Perm, c.To.Perm))
	}
	if c.From.Kind == c.To.Kind && (c.From.UID != c.To.UID || c.From.GID != c.To.GID) {
		parts = append(parts, fmt.Sprintf("owner %d:%d -> %d:%d", c.From.UID, c.From.GID, c.To.UID, c.To.GID))
	}
	if c.From.Kind == c.To.Kind && c.From.Attrs != c.To.Attrs {
		parts = append(parts, "attributes")
	}
	return strings.Join(parts, ", ")
}

// counted returns how many of the first changes lie in a folder that only tools
// read, and are summed up in one row. Naming a path in it lists them.
func counted(changes []tree.Change, paths tree.Paths) (dir string, n int) {
	inGit := tree.InGit(changes[0].Path)
	if dir = changes[0].Rebuildable; inGit {
		dir = tree.GitFolder(changes[0].Path)
	}
	if dir == "" || slices.ContainsFunc(paths, func(path string) bool { return tree.Within(path, dir) }) {
		return "", 0
	}
	for n < len(changes) && tree.Within(changes[n].Path, dir) {
		n++
	}
	if !inGit && n <= maxListed {
		return "", 0
	}
	return dir, n
}

func (a *app) diffStat(r *reading, compared comparison, paths tree.Paths) error {
	t, changes := r.Trees, compared.changes
	type line struct{ change, path, detail string }
	var lines []line
	var files, added, deleted, width int
	for i := 0; i < len(changes); i++ {
		c := changes[i]
		if dir, n := counted(changes[i:], paths); n > 0 {
			lines = append(lines, line{"changed", quote(dir), r.describeFolder(compared, changes[i:i+n])})
			i += n - 1
			continue
		}
		if isImplied(changes, i) {
			continue
		}
		row, err := statOf(t, c)
		if err != nil {
			return err
		}
		files, added, deleted = files+1, added+row.Added, deleted+row.Deleted
		lines = append(lines, line{row.Change, quote(c.Path), row.detail(c)})
	}
	for _, l := range lines {
		width = min(max(width, utf8.RuneCountInString(l.path)), 50)
	}
	for _, l := range lines {
		a.printf("%-8s  %-*s  %s\n", l.change, width, l.path, l.detail)
	}
	if files > 0 {
		a.printf("%s changed, +%s -%s lines\n", plural(files, "path"), number(added), number(deleted))
	}
	return nil
}
