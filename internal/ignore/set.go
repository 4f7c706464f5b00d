package ignore

import (
	"fmt"
	"strings"
)

// A byteSet is what a bracket expression such as "[!a-z]" stands for.
type byteSet [4]uint64

func (s *byteSet) has(c byte) bool { return s[c/64]&(1<<(c%64)) != 0 }

func (s *byteSet) add(low, high byte) {
	for c := int(low); c <= int(high); c++ {
		s[c/64] |= 1 << (c % 64)
	}
}

func (s *byteSet) invert() {
	for i := range s {
		s[i] = ^s[i]
	}
}

// parseSet reads a bracket expression whose "[" has been consumed.
func parseSet(text string) (set *byteSet, rest string, flaw *Flaw) {
	set = new(byteSet)
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		text = text[1:]
	}
	// A "-" makes a range only after a single byte, not after a range or a class.
	var low byte
	afterByte := false
	for first := true; text != ""; first = false {
		if text[0] == ']' && !first {
			if negated {
				set.invert()
			}
			return set, text[1:], nil
		}
		if name, after, ok := cutClass(text); ok {
			ranges := classRanges(name)
			if ranges == "" {
				return nil, "", &Flaw{fmt.Sprintf("has the unknown class %q", name), "use one such as [:alpha:] or [:digit:]"}
			}
			for ; ranges != ""; ranges = ranges[2:] {
				set.add(ranges[0], ranges[1])
			}
			text, afterByte = after, false
		} else if afterByte && len(text) > 1 && text[0] == '-' && text[1] != ']' {
			var high byte
			high, text = cutByte(text[1:])
			set.add(low, high)
			afterByte = false
		} else {
			low, text = cutByte(text)
			set.add(low, low)
			afterByte = true
		}
	}
	return nil, "", &Flaw{`has a "[" that is never closed`, `close it, or write \[ for the bracket itself`}
}

func cutByte(text string) (c byte, rest string) {
	if text[0] == '\\' && len(text) > 1 {
		return text[1], text[2:]
	}
	return text[0], text[1:]
}

// cutClass reads a leading "[:name:]".
func cutClass(text string) (name, rest string, ok bool) {
	if text, ok = strings.CutPrefix(text, "[:"); !ok {
		return "", "", false
	}
	// No class is this long. Without a limit, a line of "[:" would take quadratic time.
	const longest = 64
	end := strings.IndexByte(text[:min(len(text), longest)], ']')
	if end < 1 || text[end-1] != ':' {
		return "", "", false
	}
	return text[:end-1], text[end+1:], true
}

// classRanges returns the first and last byte of each range in a POSIX class.
func classRanges(name string) string {
	switch name {
	case "alnum":
		return "09AZaz"
	case "alpha":
		return "AZaz"
	case "blank":
		return "\t\t  "
	case "cntrl":
		return "\x00\x1f\x7f\x7f"
	case "digit":
		return "09"
	case "graph":
		return "!~"
	case "lower":
		return "az"
	case "print":
		return " ~"
	case "punct":
		return "!/:@[`{~"
	case "space":
		// Git leaves out form feed and vertical tab.
		return "\t\n\r\r  "
	case "upper":
		return "AZ"
	case "xdigit":
		return "09AFaf"
	}
	return ""
}
