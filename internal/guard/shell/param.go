package shell

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// param expands $x and ${…}. If list is set, each value is a field of its own.
func (a *analyser) param(p *syntax.ParamExp, q quoting, st *state, f frame) (values []Word, list bool) {
	if p.Param == nil || p.Names != 0 || p.Flags != nil || len(p.Modifiers) > 0 {
		a.embedded(p, st, f)
		return Literal(Unknown), false
	}
	name := p.Param.Value
	if p.Excl && p.Index == nil {
		if name = join(a.variable(name, *st, f), "").Value; !syntax.ValidName(name) {
			a.embedded(p, st, f)
			return Literal(Unknown), false
		}
	}
	values, list = a.variable(name, *st, f), name == "@"
	if !a.spend(16 * len(values)) {
		return nil, false
	}
	if p.Index != nil {
		a.embedded(p.Index, st, f)
		index := Unknown
		if w, ok := p.Index.(*syntax.Word); ok {
			index = w.Lit()
		}
		n, err := strconv.Atoi(index)
		switch {
		case p.Excl:
			values = Literal("0" + Unknown)
		case err != nil: // all of them, or one that could be any
			list = index != "*"
		case n >= 0 && n < len(values):
			values = values[n : n+1]
		default:
			values = nil
		}
	} else if name != "@" && name != "*" && len(values) > 1 {
		values = values[:1]
	}
	switch {
	case p.Length:
		return Literal("0" + Unknown), false
	case p.Slice != nil:
		return a.slice(p.Slice, name, values, list, st, f), list
	case p.Repl != nil:
		from, to := a.single(p.Repl.Orig, st, f), a.single(p.Repl.With, st, f)
		values = a.edit(values, func(s string) string {
			if IsPattern(from.Value) || !from.Known() || strings.IndexAny(from.Value, "#%") == 0 || !a.spend(len(s)*len(to.Value)) {
				return Unknown
			} else if p.Repl.All {
				return strings.ReplaceAll(s, from.Value, to.Value)
			}
			return strings.Replace(s, from.Value, to.Value, 1)
		})
	case p.Exp != nil:
		return a.operator(p.Exp, name, values, list, q, st, f)
	}
	return a.orUnset(name, values, list, *st), list
}

func (a *analyser) orUnset(name string, values []Word, list bool, st state) []Word {
	switch {
	case values != nil || list:
		return values
	case st.nounset:
		return []Word{placeholder(name)}
	}
	return []Word{{Unset: true}}
}

func (a *analyser) variable(name string, st state, f frame) []Word {
	n, err := strconv.Atoi(name)
	switch args := a.bound(st, argsName); {
	case name == "@" || name == "*":
		return args
	case name == "#":
		return Literal("0" + Unknown)
	case err != nil || n <= 0:
		return a.lookup(name, st, f)
	case n <= len(args):
		return args[n-1 : n]
	}
	return nil
}

func (a *analyser) edit(values []Word, change func(string) string) []Word {
	values = slices.Clone(values)
	for i, v := range values {
		if a.spend(len(v.Value) + 16) {
			values[i].Value = change(v.Value)
		}
	}
	return values
}

func (a *analyser) slice(s *syntax.Slice, name string, values []Word, list bool, st *state, f frame) []Word {
	number := func(x syntax.ArithmExpr, missing int) int {
		if x == nil {
			return missing
		}
		a.embedded(x, st, f)
		if w, ok := x.(*syntax.Word); ok {
			if n, err := strconv.ParseUint(w.Lit(), 10, 24); err == nil {
				return int(n)
			}
		}
		return -1
	}
	from, n := number(s.Offset, 0), number(s.Length, MaxWork)
	switch {
	case from < 0 || n < 0:
		return Literal(Unknown)
	case list:
		if name == "@" && from > 0 {
			from--
		}
		return values[min(from, len(values)):min(from+n, len(values))]
	}
	return a.edit(values, func(v string) string {
		if strings.Contains(v, Unknown) {
			return Unknown
		}
		return v[min(from, len(v)):min(from+n, len(v))]
	})
}

func (a *analyser) operator(e *syntax.Expansion, name string, values []Word, list bool, q quoting, st *state, f frame) ([]Word, bool) {
	op := e.Op.String()
	arg := a.whole(e.Word, max(q, unsplit), st, f)
	value := join(values, " ")
	a.spend(len(value.Value))
	missing := values == nil || op[0] == ':' && value.Value == ""
	switch strings.TrimPrefix(op, ":") {
	case "-", "=":
		if !missing {
			return values, list
		}
		if strings.HasSuffix(op, "=") {
			*st = st.set(name, arg)
		}
		arg.Unset = arg.Unset || values == nil && arg.Value == ""
		return []Word{arg}, false
	case "+":
		if missing {
			return []Word{{}}, false
		}
		return []Word{arg}, false
	case "?":
		if missing {
			*st = st.set(name, placeholder(name))
			return []Word{placeholder(name)}, false
		}
	case "#", "##", "%", "%%":
		values = a.edit(values, func(s string) string { return a.trim(s, arg.Value, op) })
	case "^^":
		values = a.edit(values, strings.ToUpper)
	case ",,":
		values = a.edit(values, strings.ToLower)
	default:
		return Literal(Unknown), false
	}
	return a.orUnset(name, values, list, *st), list
}

// trim removes a pattern from the start (#) or the end (%) of s.
func (a *analyser) trim(s, pattern, op string) string {
	if len(s) > maxPath || !a.spend(len(s)*len(s)/2) {
		return Unknown
	}
	for i := range len(s) + 1 {
		cut := i
		if op == "##" || op == "%" {
			cut = len(s) - i
		}
		if op[0] == '#' && Match(pattern, s[:cut]) {
			return s[cut:]
		} else if op[0] == '%' && Match(pattern, s[cut:]) {
			return s[:cut]
		}
	}
	return s
}
