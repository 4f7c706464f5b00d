package gitfile

import "bytes"

// MergeLog joins two versions of a reflog: every line of old, then the lines
// of present that old lacks, in order. A line that present has more often than
// old is added as many times more.
func MergeLog(old, present []byte) []byte {
	unmatched := make(map[string]int)
	for line := range bytes.Lines(old) {
		unmatched[string(withoutNewline(line))]++
	}
	merged := bytes.Clone(old)
	for line := range bytes.Lines(present) {
		if key := string(withoutNewline(line)); unmatched[key] > 0 {
			unmatched[key]--
			continue
		}
		// A crash can leave old without its last newline.
		if len(merged) > 0 && merged[len(merged)-1] != '\n' {
			merged = append(merged, '\n')
		}
		merged = append(merged, line...)
	}
	return merged
}

func withoutNewline(line []byte) []byte {
	return bytes.TrimSuffix(line, []byte("\n"))
}
