package textdiff

import "bytes"

// Merge applies the change from base to theirs to ours, line by line. It
// returns nil and false on a conflict, which is when the two sides change the
// same or adjacent lines, unless they make the same thing of them.
//
// With touching set, changes to adjacent lines are merged as well. It is still
// a conflict when both sides insert at one place, since no order is right, and
// when one side inserts lines right beside the same lines from the other.
func Merge(base, ours, theirs []byte, touching bool) (merged []byte, ok bool) {
	a, b := edits(base, ours), edits(base, theirs)
	merged = make([]byte, 0, len(ours))
	done := 0
	for len(a) > 0 || len(b) > 0 {
		if len(a) == 0 || len(b) > 0 && b[0].start < a[0].start {
			a, b = b, a
		}
		region, i, j := nextRegion(a, b)
		text := apply(base, region, a[:i])
		if j > 0 && !bytes.Equal(text, apply(base, region, b[:j])) {
			if !touching {
				return nil, false
			}
			both, ok := interleave(a[:i], b[:j])
			if !ok {
				return nil, false
			}
			text = apply(base, region, both)
		}
		merged = append(append(merged, base[done:region.start]...), text...)
		done, a, b = region.end, a[i:], b[j:]
	}
	return append(merged, base[done:]...), true
}

// An edit replaces a span of the base with text.
type edit struct {
	span
	text []byte
}

func edits(base, changed []byte) []edit {
	hunks := diff(base, changed)
	list := make([]edit, len(hunks))
	for i, h := range hunks {
		list[i] = edit{h.old, h.new.of(changed)}
	}
	return list
}

// nextRegion grows a[0], the earliest edit, by all that touch it directly or
// through others. They are a[:i] and b[:j].
func nextRegion(a, b []edit) (region span, i, j int) {
	region = a[0].span
	for {
		switch {
		case i < len(a) && a[i].start <= region.end:
			region.end = max(region.end, a[i].end)
			i++
		case j < len(b) && b[j].start <= region.end:
			region.end = max(region.end, b[j].end)
			j++
		default:
			return region, i, j
		}
	}
}

// apply returns what the edits make of a region of base.
func apply(base []byte, region span, edits []edit) []byte {
	var text []byte
	done := region.start
	for _, e := range edits {
		text = append(append(text, base[done:e.start]...), e.text...)
		done = e.end
	}
	return append(text, base[done:region.end]...)
}

// interleave puts the edits of one region in order, if they only touch.
func interleave(a, b []edit) ([]edit, bool) {
	var both []edit
	for len(a) > 0 || len(b) > 0 {
		if len(a) == 0 || len(b) > 0 && (b[0].start < a[0].start || b[0].start == a[0].start && b[0].empty()) {
			a, b = b, a
		}
		if len(both) > 0 && !canFollow(both[len(both)-1], a[0]) {
			return nil, false
		}
		both, a = append(both, a[0]), a[1:]
	}
	return both, true
}

func canFollow(first, second edit) bool {
	if second.start < first.end || first.empty() && second.empty() || endsMidLine(first.text) {
		return false
	}
	// An insertion that the other side made too, as part of a larger edit,
	// would come out twice.
	return (!first.empty() || commonHead(first.text, second.text) < len(first.text)) &&
		(!second.empty() || commonTail(first.text, second.text) < len(second.text))
}
