package tree

// WithRebuildableOf returns the tree at root with the rebuildable folders of the tree
// at from, wherever root has the folder above them.
func (t *Trees) WithRebuildableOf(root, from Entry) (Entry, error) {
	return t.rewrite("", root, from, func(_ string, own, other Entry) (Entry, bool) {
		if other.Rebuildable && (own.Rebuildable || !own.Exists()) {
			return other, false
		}
		return own, other.IsDir() && !own.Rebuildable
	})
}
