package cli

import (
	"fmt"
	"path"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/tree"
)

// describeDigest returns words such as "1 modified, 2 commits on main, node_modules: 4,120 files added".
func describeDigest(d history.Digest) string {
	var parts, git []string
	plain := d.Counts
	if plain.Git = 0; plain.Any() {
		parts = append(parts, describe(plain))
	}
	for _, r := range d.Repos {
		text := describeRepo(r)
		if dir := path.Dir(r.Path); dir != "." && r.Path != tree.SharedGit && text != "" {
			text = quote(dir) + ": " + text
		}
		if text != "" {
			git = append(git, text)
		}
	}
	if len(git) > 0 {
		parts = append(parts, some(git))
	} else if d.Counts.Git > 0 {
		parts = append(parts, describe(history.Counts{Git: 1}))
	}
	if len(d.Bulk) > 0 {
		parts = append(parts, some(each(d.Bulk, func(b history.Bulk) string { return quote(b.Path) + ": " + describeBulk(b.Counts) })))
	}
	if len(parts) == 0 {
		return describe(history.Counts{})
	}
	return strings.Join(parts, ", ")
}

// describeBulk returns words such as "4,120 files added, 3 deleted".
func describeBulk(c history.Counts) string {
	count, rest, _ := strings.Cut(describe(c), " ")
	if c.Added+c.Modified+c.Deleted == 0 {
		return count + " " + rest
	} else if count == "1" {
		return "1 file " + rest
	}
	return count + " files " + rest
}

// describeRepo returns "" if no ref has changed.
func describeRepo(r history.RepoChange) string {
	if r.Made {
		return "repository made"
	} else if r.Deleted {
		return "repository deleted"
	}
	var parts []string
	fetched := 0
	for _, m := range r.Moves {
		if strings.HasPrefix(m.Ref, "refs/remotes/") {
			fetched++
		} else {
			parts = append(parts, describeMove(m))
		}
	}
	if r.Switched == "HEAD" {
		parts = append(parts, "HEAD detached")
	} else if r.Switched != "" {
		parts = append(parts, "switched to "+refName(r.Switched))
	}
	if fetched > 0 {
		parts = append(parts, plural(fetched, "remote ref")+" updated")
	}
	return some(parts)
}

func refName(ref string) string {
	if tag, ok := strings.CutPrefix(ref, "refs/tags/"); ok {
		ref = "tag " + tag
	}
	return harmless(shorten(strings.TrimPrefix(strings.TrimPrefix(ref, "refs/heads/"), "refs/"), 60))
}

func describeMove(m gitfile.Move) string {
	name := refName(m.Ref)
	if strings.HasPrefix(m.Ref, "refs/heads/") && m.Commits == 0 {
		name = "branch " + name
	}
	switch {
	case m.Way == gitfile.Back:
		return fmt.Sprintf("%s set back by %s", name, plural(m.Commits, "commit"))
	case m.Commits > 0:
		return plural(m.Commits, "commit") + " on " + name
	case m.Way == gitfile.Made:
		return name + " made"
	case m.Way == gitfile.Deleted:
		return name + " deleted"
	case m.Way == gitfile.Rewritten:
		return name + " rewritten"
	default:
		return name + " moved"
	}
}

// describeStep falls back on the counts, since what cannot be read is for fsck to report.
func (r *reading) describeStep(s *history.Step) string {
	if d, err := r.DigestStep(s); err == nil && d.Counts.Git+len(d.Bulk) > 0 {
		return describeDigest(d)
	}
	return describe(s.Counts)
}

func describeRun(e history.Ended) string {
	if e.Digest.Counts.Git+len(e.Digest.Bulk) > 0 {
		return describeDigest(e.Digest)
	}
	return describe(e.Counts)
}

// describeFolder sums up those of some changes that lie in one git or rebuildable folder.
func (r *reading) describeFolder(c comparison, changes []tree.Change) string {
	d, _ := r.Digest(c.from, c.to, func(visit func(tree.Change) error) error {
		for _, change := range changes {
			_ = visit(change) // which never fails
		}
		return nil
	})
	if len(d.Bulk) > 0 {
		return describeBulk(d.Bulk[0].Counts)
	} else if len(d.Repos) == 1 {
		if text := describeRepo(d.Repos[0]); text != "" {
			return text
		}
	}
	return plural(len(changes), "path")
}
