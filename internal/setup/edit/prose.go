package edit

import (
	"slices"
	"strings"
)

// The lines around a block of [Markdown].
const (
	Begin = "<!-- belay:begin -->"
	End   = "<!-- belay:end -->"
)

// trimmedLines returns the lines of text without the space at their ends, and
// the offset of each, followed by that of the end.
func trimmedLines(text string) (lines []string, offsets []int) {
	offsets = []int{0}
	for line := range strings.Lines(text) {
		lines, offsets = append(lines, strings.TrimRight(line, space)), append(offsets, offsets[len(lines)]+len(line))
	}
	return lines, offsets
}

// BlockEnd returns the offset after the block in Markdown, or -1 if it has none.
func BlockEnd(text string) int {
	lines, offsets := trimmedLines(text)
	begin := slices.Index(lines, Begin)
	if begin < 0 {
		return -1
	}
	return offsets[begin+max(slices.Index(lines[begin:], End), 0)+1]
}

func addBlock(text string, item *Item) (string, error) {
	if BlockEnd(text) >= 0 {
		return text, nil
	}
	return appendApart(text, Begin+"\n"+item.Value+End+"\n"), nil
}

// removeBlock keeps the lines that the user has added to the block, or changed.
func removeBlock(text string, item *Item) (string, error) {
	lines, offsets := trimmedLines(text)
	begin := slices.Index(lines, Begin)
	if begin < 0 {
		return text, nil
	}
	end := begin + slices.Index(lines[begin:], End)
	if end < begin {
		return "", ErrTaken
	}
	ours, _ := trimmedLines(item.Value)
	var kept strings.Builder
	for i := begin + 1; i < end; i++ {
		if lines[i] == "" || !slices.Contains(ours, lines[i]) {
			kept.WriteString(text[offsets[i]:offsets[i+1]])
		}
	}
	if isBlank(kept.String()) {
		return cutApart(text, offsets[begin], offsets[end+1]), nil
	}
	return text[:offsets[begin]] + strings.Trim(kept.String(), "\r\n") + newline(text) + text[offsets[end+1]:], nil
}

// findParagraph returns where the item's lines lie, or -1.
func findParagraph(text string, item *Item) (start, end int) {
	lines, offsets := trimmedLines(text)
	ours, _ := trimmedLines(item.Value)
	for i := 0; len(ours) > 0 && i+len(ours) <= len(lines); i++ {
		if slices.Equal(lines[i:i+len(ours)], ours) {
			return offsets[i], offsets[i+len(ours)]
		}
	}
	return -1, -1
}

func addParagraph(text string, item *Item) (string, error) {
	if start, _ := findParagraph(text, item); start >= 0 {
		return text, nil
	}
	return appendApart(text, item.Value), nil
}

func removeParagraph(text string, item *Item) (string, error) {
	start, end := findParagraph(text, item)
	if start < 0 {
		return text, nil
	}
	// A key that follows a TOML table has become part of it.
	if strings.Contains("\n"+item.Value, "\n[") {
		for line := range strings.Lines(text[end:]) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
				break
			} else if line != "" && line[0] != '#' {
				return "", ErrTaken
			}
		}
	}
	return cutApart(text, start, end), nil
}
