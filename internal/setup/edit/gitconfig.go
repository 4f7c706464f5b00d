package edit

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
)

// findGit takes an item whose key is a section and a name, and whose value is a
// plain word. It returns the setting that is in force there, if there is one.
func findGit(text string, item *Item) (value string, found *gitfile.Setting, err error) {
	if err := json.Unmarshal([]byte(item.Value), &value); err != nil {
		return "", nil, err
	}
	settings, err := gitfile.ParseConfig([]byte(text))
	for _, s := range slices.Backward(settings) {
		if strings.EqualFold(s.Key, item.Name()) && s.Value != value {
			return "", nil, ErrTaken
		} else if strings.EqualFold(s.Key, item.Name()) {
			return value, &s, err
		}
	}
	return value, nil, err
}

func isSection(line, name string) bool {
	return strings.EqualFold(strings.TrimSpace(line), "["+name+"]")
}

func addGit(text string, item *Item) (string, error) {
	value, found, err := findGit(text, item)
	if err != nil || found != nil {
		return text, err
	}
	lines := "\t" + item.Key[1] + " = " + value + "\n"
	settings, _ := gitfile.ParseConfig([]byte(text))
	if n := len(settings); n > 0 && settings[n-1].End == len(text) && strings.Count(settings[n-1].Key, ".") == 1 && strings.HasPrefix(settings[n-1].Key, item.Key[0]+".") {
		item.Made = 1
	} else {
		item.Made, lines = 2, "["+item.Key[0]+"]\n"+lines
	}
	return insert(text, len(text), lines), nil
}

func removeGit(text string, item *Item) (string, error) {
	_, found, err := findGit(text, item)
	if err != nil || found == nil {
		return text, err
	}
	start, rest := found.Start, text[found.End:]
	if from := lineStart(text, start); isBlank(text[from:start]) {
		start = from
	} else {
		rest = newline(text) + rest // it shared its line with a header
	}
	if next := strings.TrimLeft(rest, space); item.Made == 2 && start > 0 && (next == "" || next[0] == '[') {
		if above := lineStart(text, start-1); isSection(text[above:start], item.Key[0]) {
			start = above
		}
	}
	return text[:start] + rest, nil
}
