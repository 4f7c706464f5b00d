package tree

import (
	"cmp"
	"slices"
	"strings"
)

// walkDisk calls visit for each regular file that can be reached at or beneath
// at, until it returns false. It reports whether it got to the end.
func walkDisk(at place, path string, depth int, visit func(path string, st *status) bool) bool {
	st, err := at.stat()
	if err == nil && st.kind == File {
		return visit(path, &st)
	}
	if err != nil || st.kind != Dir || depth > maxDepth {
		return true
	}
	h, err := at.openAs(&st, 0)
	if err != nil {
		return true
	}
	defer h.close()
	names, _ := h.names()
	for _, name := range names {
		if !walkDisk(place{h.fd, name}, Join(path, name), depth+1, visit) {
			return false
		}
	}
	return true
}

// A Usage is the size of a file, or of all files in a folder.
type Usage struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

// Largest returns up to n of the largest entries of the folder at root. Where
// one file makes up most of an entry, it names that file.
func Largest(root string, n int) []Usage {
	total, biggest := map[string]int64{}, map[string]Usage{}
	walkDisk(absolute(root), "", 0, func(path string, st *status) bool {
		top, _, _ := strings.Cut(path, "/")
		total[top] += st.size
		if st.size > biggest[top].Bytes {
			biggest[top] = Usage{path, st.size}
		}
		return true
	})
	var list []Usage
	for top, size := range total {
		if file := biggest[top]; file.Bytes > size/2 {
			list = append(list, file)
		} else if size > 0 {
			list = append(list, Usage{top + "/", size})
		}
	}
	slices.SortFunc(list, func(a, b Usage) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Path, b.Path)) })
	for i, u := range list {
		if i == n || u.Bytes < list[0].Bytes/100 {
			return list[:i]
		}
	}
	return list
}
