package rails

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	maxPatternBytes = 8 << 10
	maxPatternSize  = 10000 // parts, with counted repeats written out
	// maxWork bounds the searching done for one event, in bytes times parts.
	maxWork = 1 << 28
)

// A Problem is a mistake in something that a user wrote. Cause lacks its subject.
type Problem struct{ Cause, Remedy string }

// A Budget bounds the searching done for one event. The zero value is unspent.
type Budget struct{ spent int64 }

// Exhausted reports whether a search was skipped, so that "no match" is not known.
func (b *Budget) Exhausted() bool { return b.spent > maxWork }

func (b *Budget) spend(n int64) bool {
	b.spent += n
	return !b.Exhausted()
}

// A Pattern is a valid regex. It is compiled only when a text might match,
// since most processes that load the rules need few of them.
type Pattern struct {
	text string
	size int64
	// needs holds strings that every match contains.
	needs    []string
	compiled func() *regexp.Regexp
}

// ParsePattern checks a regex.
func ParsePattern(text string) (*Pattern, *Problem) {
	tooLarge := &Problem{"has too large a regex", "shorten it, or lower its repeat counts"}
	if len(text) > maxPatternBytes {
		return nil, tooLarge
	}
	expr, bad := translate(text)
	if bad != nil {
		return nil, bad
	}
	tree, err := syntax.Parse(expr, syntax.Perl)
	if err != nil {
		return nil, explainRegex(err)
	}
	p := &Pattern{text: text, size: size(tree), needs: needs(tree, nil)}
	if p.size > maxPatternSize {
		return nil, tooLarge
	}
	p.compiled = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
	return p, nil
}

func (p *Pattern) String() string { return p.text }

// Size is a measure of what the pattern costs to compile and to run.
func (p *Pattern) Size() int64 { return p.size }

// Finds reports whether the pattern matches anywhere in text. A nil pattern does.
func (p *Pattern) Finds(text string, b *Budget) bool {
	if p == nil {
		return true
	}
	length := int64(len(text))
	for _, need := range p.needs {
		if !b.spend(8+length/16) || !strings.Contains(text, need) {
			return false
		}
	}
	return b.spend(32+length*p.size) && p.compiled().MatchString(text)
}

func size(re *syntax.Regexp) int64 {
	n := int64(1)
	if re.Op == syntax.OpLiteral {
		n = int64(len(re.Rune))
	}
	for _, sub := range re.Sub {
		n += size(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= int64(max(re.Min, re.Max, 1))
	}
	return min(n, maxPatternSize+1)
}

func needs(re *syntax.Regexp, found []string) []string {
	switch re.Op {
	case syntax.OpLiteral:
		// The replacement character also matches bytes that are not UTF-8.
		if re.Flags&syntax.FoldCase == 0 && !slices.ContainsFunc(re.Rune, func(r rune) bool { return r == utf8.RuneError || !utf8.ValidRune(r) }) {
			return append(found, string(re.Rune))
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range re.Sub {
			found = needs(sub, found)
		}
	}
	return found
}

func explainRegex(err error) *Problem {
	bad, ok := errors.AsType[*syntax.Error](err)
	if !ok {
		return &Problem{"has an invalid regex", "write it in RE2 syntax"}
	}
	cause := fmt.Sprintf("has an invalid regex: %s: %.40q", bad.Code, bad.Expr)
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(bad.Expr, prefix) })
	}
	switch {
	case starts("(?=", "(?!", "(?<=", "(?<!"):
		return &Problem{"has a look-ahead or look-behind, which RE2 regexes lack", `match the text itself, or put a guard with action = "warn" for the exception first`}
	case bad.Code == syntax.ErrMissingRepeatArgument || bad.Code == syntax.ErrInvalidRepeatOp:
		return &Problem{cause, `this is a regex and not a glob: write .* for any text, and \* for a star`}
	case bad.Code == syntax.ErrInvalidEscape:
		return &Problem{cause, "RE2 regexes have no back-references; put a backslash only before punctuation or a class such as s"}
	}
	return &Problem{cause, "write it in RE2 syntax, with a backslash before each bracket that stands for itself"}
}
