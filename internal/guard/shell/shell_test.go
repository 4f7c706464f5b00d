package shell

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var project = Context{Dir: "/w", Workspace: "/w", Home: "/h", Env: func(name string) (string, bool) {
	value, set := map[string]string{"MODE": "fast", "API_TOKEN": "fake"}[name]
	return value, set
}}

func texts(commands []Command) string {
	var out []string
	for _, c := range commands {
		out = append(out, c.Text())
	}
	return strings.Join(out, "; ")
}

func TestAnalyse(t *testing.T) {
	for text, want := range map[string]string{
		"a && b | /bin/c 'd e' # f":            "a; b; c d e",
		`a "$(b)" $NONE $MODE "$API_TOKEN"`:    "b; a $(b) $NONE fast $API_TOKEN",
		"sudo -u x timeout 5 a -u":             "sudo -u x timeout 5 a -u; timeout 5 a -u; a -u",
		"sh -ec 'a $1' _ b":                    "sh -ec a $1 _ b; a b",
		"f() { a $1; }; g() { b; }; f c":       "f c; a c",
		"for x in a b; do c $x; done":          "c a; c b",
		"x=a; t && x=b; c $x":                  "t; c b; c a",
		"t || exit; a":                         "t; exit; a",
		"cat <<'E'\n$(a)\nE":                   "cat",
		"cat <<E\n$(a)\nE":                     "a; cat",
		"echo a b | xargs c":                   "echo a b; xargs c; c a b",
		"npx -y tool@2 a":                      "npx -y tool@2 a; tool a",
		"python3 -m pip install a":             "python3 -m pip install a; pip install a",
		`python -c 'import os;os.system("a")'`: `python -c import os;os.system("a"); a`,
		"git -c alias.s='status -s' s a":       "git -c alias.s=status -s s a; git -c alias.s=status -s status -s a",
	} {
		if commands, err := Analyse(text, project); err != nil || texts(commands) != want {
			t.Errorf("%s\n got %s (%v)\nwant %s", text, texts(commands), err, want)
		}
	}
}

func TestWhatIsKnownOfACommand(t *testing.T) {
	last := func(text string) Command {
		commands, err := Analyse(text, project)
		if err != nil {
			t.Fatal(err)
		}
		return commands[len(commands)-1]
	}
	c := last("cd src; curl x | A=b sort >> out")
	if c.Dir != "/w/src" || c.Stdin.From[0].Program != "curl" || !c.Redirects[0].Append || c.Getenv("A", project) != "b" || c.Place != Here {
		t.Errorf("got %+v", c)
	}
	if c = last("psql <<< \"x $MODE\""); c.Stdin.Text != "x fast\n" {
		t.Errorf("stdin is %q", c.Stdin.Text)
	}
	if c = last(`ssh -p 1 host 'a $MODE'`); c.Place != Remote || c.Words[1].Known() {
		t.Errorf("got %+v", c)
	}
	if c = last("docker run -v ./a:/b -v /c:/d:ro image e"); c.Place != Throwaway || !slices.Equal(c.Mounts, []Mount{{"/w/a", "/b"}}) {
		t.Errorf("got %+v", c)
	}
	if c = last(`a *.go '*.go'`); !c.Words[1].Glob || c.Words[2].Glob {
		t.Errorf("got %+v", c)
	}
}

func TestUnwrapAndLaunch(t *testing.T) {
	argv := []string{"sh", "-c", "a b"}
	if got, _ := Unwrap(argv, project); texts(got) != "sh -c a b; a b" {
		t.Errorf("Unwrap gave %s", texts(got))
	}
	if got, _ := Launch("/bin/dash", argv, project); texts(got) != "sh -c a b; dash -c a b" {
		t.Errorf("Launch gave %s", texts(got))
	}
}

// These scripts only print, and bash confirms what their last words expand to.
func TestExpansionAgreesWithBash(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("no bash")
	}
	for _, script := range []string{
		`p a\ b "c\"d\e" 'f\g' $'h\t\x41\101' "" ~ ~/a "~" a=~/b`,
		`x='a  b'; p $x "$x" c${x}d`,
		`IFS=:; x=a:b; p $x`,
		`p {a,b}{1,2} {~,c}/d {a..c} {a} "{a,b}"`,
		`x=/a/b.tar.gz; p ${x%.*} ${x%%.*} ${x#*/} ${x##*/} ${x/a/c} ${x//a/c} ${x:1:3} ${x^^}`,
		`e=; p "${u:-a b}" "${e-a}" "${e:-b}" "${e+c}" "${u:=d}" $u`,
		`a=(x 'y z'); a+=(w); p "${a[@]}" "${a[*]}" ${a[1]} $a "${a[@]:1}"`,
		`set -- a 'b c' d; shift; p "$@" "$*" $1 "x$@y"`,
		`x=a; x+=b; n=x; p ${!n}`,
		`p "$(echo a; echo b)" $(printf '%s-' c d) "$(dirname /a/b)" $(basename /a/b.c .c)`,
		`x=a; (x=b); x=c true; f() { local x=d; y=$1; }; f e; p $x $y`,
		"x=b; p \"$(cat <<E\na $x \\$x\nE\n)\"",
		`x=a; eval 'x=$x$x'; p $x`,
	} {
		cmd := exec.Command(bash, "--norc", "-c", `p() { printf '[%s]' "$@"; }; `+script)
		cmd.Dir, cmd.Env = t.TempDir(), []string{"HOME=/h", "PATH=/usr/bin:/bin"}
		want, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", script, err)
		}
		commands, err := Analyse(script, project)
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, w := range commands[len(commands)-1].Args() {
			got += "[" + w.Value + "]"
		}
		if got != string(want) {
			t.Errorf("%s\n got %q\nwant %q", script, got, want)
		}
	}
}

func nest(open, inner, end string, n int) string {
	return strings.Repeat(open, n) + inner + strings.Repeat(end, n)
}

func TestLimits(t *testing.T) {
	for name, text := range map[string]string{
		"size":          strings.Repeat("a", MaxText+1),
		"subshells":     nest("( ", "a", " )", 400000),
		"substitutions": nest("$(", "a", ")", 400000),
		"a little deep": nest("$(", "a", ")", MaxDepth),
		"defaults":      "a " + nest("${x:-", "b", "}", 200000),
		"arithmetic":    "a $((" + nest("(", "1", ")", 400000) + "))",
		"a long sum":    "a $((1" + strings.Repeat("+1", 400000) + "))",
		"negations":     "[[ " + strings.Repeat("! ", 400000) + "a ]]",
		"wrappers":      strings.Repeat("sudo ", 1000) + "a",
		"evals":         `x='eval "$x"'; eval "$x"`,
		"commands":      strings.Repeat("a;", MaxCommands+1),
		"a chain":       strings.Repeat("a&&", 400000) + "a",
		"braces":        "a " + strings.Repeat("{a,b}", 60),
		"doubling":      "x=a" + strings.Repeat(";x=$x$x", 60),
		"loops":         nest("for x in a b c d; do ", "y=$x", "; done", 20),
		"aliases":       "git -c alias.a=b -c alias.b=a a",
	} {
		if _, err := Analyse(text, project); !errors.Is(err, ErrTooComplex) {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
	data := strings.Repeat("if (a[{(`'\"\n", 100000)
	for name, text := range map[string]string{
		"a large file":   "cat > a <<'E'\n" + data + "E\n",
		"a large script": "python3 - <<'E'\n" + strings.Repeat("x = f([1, 2], 'a')\n", 12000) + "E\n",
		"unquoted data":  "cat > a <<E\n" + strings.Repeat("{[( $HOME\n", 30000) + "E\n",
		"deep JSON":      "a '" + nest(`{"a":[`, "1", "]}", 50000) + `' "` + nest("[(", "", ")]", 50000) + `"`,
		"a long chain":   strings.Repeat("a && ", 2000) + strings.Repeat("b | ", 2000) + "c",
		"many branches":  strings.Repeat("if a; then x=$x/b; else cd c; fi; ", 100),
		"nesting":        nest("a $(", "b", ")", 20),
		"recursion":      "f() { f; f; }; f",
	} {
		if _, err := Analyse(text, project); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatCannotBeParsedIsAnError(t *testing.T) {
	for _, text := range []string{"a 'b", "a $(b", "if a", "a\x00b", `sh -c 'a "b'`, "eval 'a ('"} {
		if _, err := Analyse(text, project); err == nil || !strings.Contains(err.Error(), "cannot parse") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// FuzzAnalyse holds that nothing panics, and that any word comes back from its
// quoted form.
func FuzzAnalyse(f *testing.F) {
	for _, seed := range []string{"a=(b c); for x in ${a[@]:1}; do d ${x%e} {f,g}; done", "f() { cd $1 || return; }; trap f EXIT", "a <<E | sh\n$(b)\nE", `perl -e 'system("a", [1])'`, "find . -name a -exec b {} + | xargs -I_ c _", "printf '%5s\\x4' a | read b", "case ${a/b/c} in d) ;& *) [[ -n $e ]];; esac"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if commands, err := Analyse(text, project); err != nil && commands != nil {
			t.Error("commands came with an error")
		}
		word := strings.NewReplacer("\x00", "", "\r", "").Replace(strings.ToValidUTF8(text, ""))
		commands, err := Analyse("a '"+strings.ReplaceAll(word, "'", `'\''`)+"'", project)
		if err != nil || len(commands) != 1 || commands[0].Words[1].Value != word {
			t.Errorf("got %s, %v", texts(commands), err)
		}
	})
}
