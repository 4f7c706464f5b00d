package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// certain reports whether a branch may be ruled out on the strength of w.
func certain(w Word) bool { return w.Known() && !w.Unset && !w.Glob && w.source == "" }

// plainPattern reports whether [Match] reads a pattern as the shell would.
func plainPattern(p *syntax.Word, w Word) bool {
	if !IsPattern(w.Value) {
		return certain(w)
	}
	return p.Lit() == w.Value && len(w.Value) < 256 && !strings.ContainsAny(w.Value, "[(")
}

func verdict(yes bool, st state) flow {
	if yes {
		return succeed(st)
	}
	return flow{failed: []state{st}}
}

// filled follows a test for a word that is not empty. Where it holds for an
// unset variable, that variable had a value after all, which is not known: so
// [ -n "$d" ] && rm -r "$d/x" is not taken for rm -r /x.
func (a *analyser) filled(w Word, st state) flow {
	switch {
	case w.Value == "" && w.Unset:
		name := strings.TrimSuffix(strings.Trim(w.source, "${}"), ":-")
		return flow{ok: []state{st.set(name, placeholder(name))}, failed: []state{st}}
	case certain(w) && (a.prunes || w.Value == "" && !st.open):
		return verdict(w.Value != "", st)
	}
	return either(st)
}

// placeholder stands for a variable that is unset, on a path that the shell
// takes only if it is set. It is a plain relative name.
func placeholder(name string) Word { return Word{Value: "$" + name, source: "$" + name} }

// bracket follows test and [.
func (a *analyser) bracket(args []Word, st state) flow {
	if n := len(args); n > 0 && args[n-1].Value == "]" {
		args = args[:n-1]
	}
	switch {
	case len(args) == 1:
		return a.filled(args[0], st)
	case len(args) == 2:
		return a.unary(args[0].Value, args[1], st)
	case len(args) == 3 && a.prunes && certain(args[0]) && certain(args[2]):
		if op := args[1].Value; op == "=" || op == "==" || op == "!=" {
			return verdict((args[0].Value == args[2].Value) == (op != "!="), st)
		}
	}
	return either(st)
}

func (a *analyser) unary(op string, w Word, st state) flow {
	switch {
	case op == "-z":
		fl := a.filled(w, st)
		return flow{fl.failed, fl.ok}
	case op == "-n", w.Value == "" && (op == "-d" || op == "-e" || op == "-f"):
		return a.filled(w, st)
	case op == "-d":
		a.made = append(a.made, Abs(st.dir, w.Value))
	}
	return either(st)
}

// test follows [[ ]]. Its substitutions have been followed already.
func (a *analyser) test(x syntax.TestExpr, st state, f frame) flow {
	if u, ok := x.(*syntax.UnaryTest); ok {
		if w, ok := u.X.(*syntax.Word); ok && !substitutes(w) {
			return a.unary(u.Op.String(), a.single(w, &st, f), st)
		}
	}
	return either(st)
}

func substitutes(w *syntax.Word) bool {
	for _, p := range w.Parts {
		switch p := p.(type) {
		case *syntax.CmdSubst, *syntax.ProcSubst:
			return true
		case *syntax.DblQuoted:
			if substitutes(&syntax.Word{Parts: p.Parts}) {
				return true
			}
		}
	}
	return false
}
