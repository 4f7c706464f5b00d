package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// run lists a program, and then whatever it runs in turn.
func (a *analyser) run(words []Word, st state, f frame) {
	if len(words) == 0 || !a.enter() {
		return
	}
	defer a.leave()
	c := a.emit(words, st, f)
	before := len(a.commands)
	f.redirects = nil
	if !a.rename(c, st, f) && !a.elsewhere(c, st, f) && (!a.launch || f.place != Here) {
		a.unwrap(c, st, f)
	}
	if c.Wraps = len(a.commands) > before; !c.Wraps || c.Program == "find" {
		a.print(c, st, f)
	}
}

const shells = "sh bash zsh dash ksh ash mksh fish csh tcsh yash rbash"

func (a *analyser) unwrap(c *Command, st state, f frame) {
	args := c.Args()
	switch name := c.Program; {
	case name == "":
		// $SUDO rm: an unset variable leaves the next word as the program.
		if c.Words[0].Value == "" && len(args) > 0 && !strings.HasPrefix(args[0].Value, "-") {
			a.run(args, st, f)
		} else if strings.Contains(c.Words[0].source, "SHELL") || strings.Contains(c.Words[0].source, "BASH") {
			a.shellCommand(c, st, f)
		}
	case Listed(shells, name):
		a.shellCommand(c, st, f)
	case language(name) != "", name == "bun" && Leading(args, "").Has("-e -p --eval --print"):
		a.interpreter(c, st, f)
	case name == "find":
		a.findCommand(c, st, f)
	case name == "xargs" || name == "parallel":
		a.xargs(c, st, f)
	case name == "fd" || name == "fdfind":
		a.fd(c, st, f)
	case name == "su" || name == "runuser" || name == "script" || name == "sg" || name == "nix-shell":
		const code = "-c --command --run"
		if o := Parse(args, code+" -u -g -s"); o.Has(code) {
			a.code(c, o.Value(code), nil, st, f)
		} else if o.Has("-u") {
			a.run(Leading(args, "-u -g").Operands, st, f)
		} else if c.Stdin != nil {
			a.script(c, Word{Value: "-"}, nil, st, f)
		}
	case name == "pwsh" || name == "powershell":
		// Only as far as it reads like a shell.
		if code := Leading(args, "-c -Command -command").Value("-c -Command -command"); code.Value != "" {
			(&snippet{a: a, c: c, st: st, f: f}).shell(code)
		}
	case Listed("vi vim nvim ex", name):
		a.escapes(c, Parse(args, "-c --cmd").Values("-c --cmd"), "!", st, f)
	case name == "psql":
		a.escapes(c, Parse(args, "-c --command").Values("-c --command"), `\!`, st, f)
	case name == "watch":
		a.code(c, join(Leading(args, "-n --interval").Operands, " "), nil, st, f)
	case name == "at" || name == "batch":
		a.script(c, Word{Value: "-"}, nil, st, f)
	case name == "tmux":
		a.tmux(c, st, f)
	case name == "concurrently" || name == "hyperfine":
		for _, w := range Parse(args, "-n --names -c -w --warmup -r --runs --export-json --export-markdown").Operands {
			a.code(c, w, nil, st, f)
		}
	case a.prefixed(c, st, f):
	case strings.Contains(c.Words[0].Value, "/"):
		if a.isScript(c) {
			a.script(c, c.Words[0], args, st, f)
		}
	}
}

// escapes follows those of a program's own commands that start with mark, and so
// go to a shell.
func (a *analyser) escapes(c *Command, commands []Word, mark string, st state, f frame) {
	for _, w := range commands {
		if code, ok := strings.CutPrefix(strings.TrimLeft(w.Value, ": "), mark); ok {
			(&snippet{a: a, c: c, st: st, f: f}).shell(w.With(code))
		}
	}
}

// A prefix is a program that runs the rest of its arguments as a command.
type prefix struct {
	verbs  string // if not empty, one of these comes first
	valued string // its options that take a value
	skip   int    // operands of its own
	chdir  string // its options that change the folder
}

func prefixOf(program string) (prefix, bool) {
	const node = "-p --package -c --call -w --workspace --prefix -C --dir --cwd -F --filter --registry --cache"
	const python = "--with --from --spec -p --python --project --directory --package --extra --group --env-file --with-requirements -C -n --name --prefix -e"
	switch program {
	case "sudo", "doas", "pkexec", "run0":
		return prefix{valued: "-u -g -p -C -D -R -T -U -r -t --user --group --prompt --chdir --role --type", chdir: "-D --chdir"}, true
	case "env":
		return prefix{valued: "-u -C -S -a -P --unset --chdir --split-string --argv0", chdir: "-C --chdir"}, true
	case "timeout", "gtimeout":
		return prefix{valued: "-s -k --signal --kill-after", skip: 1}, true
	case "flock":
		return prefix{valued: "-w -E --timeout --wait --conflict-exit-code", skip: 1}, true
	case "taskset", "chrt", "chroot", "gosu", "su-exec", "faketime", "setarch":
		return prefix{skip: 1}, true
	case "nohup", "setsid", "command", "builtin", "noglob", "nocorrect", "unbuffer", "chronic", "fakeroot", "eatmydata",
		"torsocks", "cross-env", "valgrind", "firejail", "prlimit", "dbus-run-session", "tini", "dumb-init", "entr", "shx", "corepack", "winpty":
		return prefix{}, true
	case "caffeinate", "proxychains", "proxychains4":
		return prefix{valued: "-t -w -f"}, true
	case "unshare", "nsenter":
		return prefix{valued: "-t -S -G -R --target --setuid --setgid --map-user --map-group --propagation --setgroups"}, true
	case "setpriv":
		return prefix{valued: "--reuid --regid --ruid --rgid --euid --egid --groups --inh-caps --ambient-caps --bounding-set --pdeathsig"}, true
	case "numactl":
		return prefix{valued: "-C -N -m -i -p"}, true
	case "perf":
		return prefix{verbs: "stat record trace", valued: "-e -o -F -r -c -C -p"}, true
	case "nix":
		return prefix{verbs: "run develop shell"}, true
	case "exec":
		return prefix{valued: "-a"}, true
	case "nice", "ionice", "stdbuf":
		return prefix{valued: "-n -c -i -o -e --adjustment --class --classdata"}, true
	case "time":
		return prefix{valued: "-f -o --format --output"}, true
	case "strace", "ltrace":
		return prefix{valued: "-e -o -p -s -u -E -P -a -b -I"}, true
	case "sshpass":
		return prefix{valued: "-p -f -d -P"}, true
	case "xvfb-run", "systemd-run", "screen":
		return prefix{valued: "-s -S -n -f -e -p -u -E --unit --property"}, true
	case "dotenv", "env-cmd":
		return prefix{verbs: "run ?", valued: "-e -f -c -v --file"}, true
	case "npx", "pnpx", "bunx":
		return prefix{valued: node}, true
	case "npm":
		return prefix{verbs: "exec x", valued: node}, true
	case "pnpm", "yarn", "bun":
		return prefix{verbs: "exec dlx x run ?", valued: node, chdir: "-C --dir --cwd"}, true
	case "uvx":
		return prefix{valued: python}, true
	case "uv", "poetry", "pipenv", "pdm", "hatch", "rye", "pipx", "conda", "mamba", "micromamba", "pixi":
		return prefix{verbs: "run tool", valued: python, chdir: "--directory"}, true
	case "bundle", "composer", "rbenv", "pyenv", "asdf", "stack", "cabal", "opam", "spring":
		return prefix{verbs: "exec"}, true
	case "direnv", "aws-vault", "rustup":
		return prefix{verbs: "exec run", skip: 1}, true
	case "mise", "doppler", "op", "infisical", "dotenvx", "railway", "devbox", "foreman":
		return prefix{verbs: "exec x run shell", valued: "-p -c -e -f --project --config --env --env-file --service --environment"}, true
	}
	return prefix{}, false
}

func (a *analyser) prefixed(c *Command, st state, f frame) bool {
	p, ok := prefixOf(c.Program)
	if !ok {
		return false
	}
	o := Leading(c.Args(), p.valued)
	if c.Program == "yarn" && o.Operand(0) == "workspace" {
		o.Operands = o.From(2)
	}
	verb := p.verbs == ""
	for n := 0; n < 2 && Listed(p.verbs, o.Operand(0)); n++ {
		flags := o.Flags
		o, verb = Leading(o.From(1), p.valued), true
		o.Flags = append(flags, o.Flags...)
	}
	switch {
	case !verb && !Listed(p.verbs, "?"), o.Has("--help --version"):
		return true
	case !verb && c.Program != "dotenv" && c.Program != "env-cmd" && Listed(packageVerbs, o.Operand(0)):
		return true
	case c.Program == "command" && o.Has("-v -V"), c.Program == "sudo" && o.Has("-l --list -e"):
		return true
	}
	if o.Has(p.chdir) {
		st.dir = Abs(st.dir, o.Value(p.chdir).Value)
	}
	words := o.From(p.skip)
	if i := slices.IndexFunc(words, func(w Word) bool { return w.Value == "--" || c.Program == "nix" && Listed("-c --command", w.Value) }); i == 0 || i > 0 && Listed("mise aws-vault nix", c.Program) {
		words = words[i+1:]
	}
	switch {
	case c.Program == "env" && o.Has("-S --split-string"):
		a.code(c, join(append(o.Values("-S --split-string"), words...), " "), nil, st, f)
		return true
	case Listed("npx npm", c.Program) && o.Has("-c --call"):
		a.code(c, o.Value("-c --call"), nil, st, f)
		return true
	case c.Program == "flock" && len(words) > 1 && Listed("-c --command", words[0].Value):
		a.code(c, words[1], nil, st, f)
		return true
	case c.Program == "sudo" && o.Has("-s -i --shell --login") && len(words) == 0:
		a.script(c, Word{Value: "-"}, nil, st, f)
		return true
	}
	for len(words) > 0 && words[0].Value == "-" {
		words = words[1:]
	}
	for len(words) > 0 {
		name, value, ok := strings.Cut(words[0].Value, "=")
		if !ok || !syntax.ValidName(name) {
			break
		}
		st, words = st.share(name, words[0].With(value)), words[1:]
	}
	if len(words) > 0 && Listed("npx pnpx bunx npm pnpm yarn bun uvx pipx", c.Program) {
		words = slices.Concat([]Word{words[0].With(packageProgram(words[0].Value))}, words[1:])
		if c.Program == "npm" {
			words = slices.DeleteFunc(words, func(w Word) bool { return w.Value == "--" })
		}
	}
	a.run(words, st, f)
	return true
}

// packageVerbs are the commands of pnpm, yarn and bun themselves. Any other
// word is a script or an installed program.
const packageVerbs = "add install i remove rm uninstall un update up upgrade link unlink publish unpublish pack init create test build " +
	"start list ls why info view outdated audit config cache store env patch prune set npm version deploy import pm setup"

// packageProgram returns the program of a package such as @scope/tool@1.2.
func packageProgram(spec string) string {
	if i := strings.LastIndex(spec, "@"); i > 0 {
		spec = spec[:i]
	}
	switch spec {
	case "aws-cdk":
		return "cdk"
	case "firebase-tools":
		return "firebase"
	case "awscli":
		return "aws"
	case "azure-cli", "azure.cli":
		return "az"
	case "sequelize-cli", "netlify-cli", "del-cli":
		return strings.TrimSuffix(spec, "-cli")
	}
	return spec
}

// rename follows a launch that is just another spelling of some program.
func (a *analyser) rename(c *Command, st state, f frame) bool {
	as := func(name string, args []Word) bool {
		a.run(append(Literal(name), args...), st, f)
		return true
	}
	name, args := c.Program, c.Args()
	switch {
	case name == "git":
		a.git(c, st, f)
		return true
	case strings.HasPrefix(name, "git-") && len(name) > 4:
		return as("git", append(Literal(name[4:]), args...))
	case Listed("busybox toybox coreutils", name) && len(args) > 0:
		return as(args[0].Value, args[1:])
	case name == "hub":
		return as("git", args)
	case isLoader(name):
		// It runs the program itself, with no further launch.
		a.run(Leading(args, "--library-path --preload --audit --argv0 --inhibit-rpath --glibc-hwcaps-mask --glibc-hwcaps-prepend").Operands, st, f)
		return true
	case Listed("grm gmv gfind gxargs gsed gdd gshred", name):
		return as(name[1:], args)
	case Listed("microk8s k3s minikube", name) && len(args) > 0 && args[0].Value == "kubectl":
		return as("kubectl", Leading(args[1:], "").Operands)
	case ScriptProgram(name) != name:
		return as(ScriptProgram(name), args)
	case language(name) != "":
		run := parseInterpreter(name, args)
		if run.module != "" {
			return as(packageProgram(strings.TrimSuffix(run.module, ".__main__")), run.args)
		}
		if file := run.file.Value; file != "" && file != "-" && run.file.Known() && run.file.content == nil {
			program := path.Base(file)
			// node_modules/prisma/build/index.js goes by its package.
			if _, pkg, ok := strings.Cut(file[max(0, strings.LastIndex(file, "node_modules/")):], "node_modules/"); ok && Listed("index.js cli.js bin.js main.js run.js", program) {
				program, _, _ = strings.Cut(pkg, "/")
				program = packageProgram(program)
			}
			if tool := ScriptProgram(program); path.Ext(tool) == "" && language(tool) == "" || Listed("manage.py setup.py", tool) {
				as(tool, run.args)
			}
		}
	}
	return false
}

// isLoader reports whether a program is the dynamic loader, as ld-linux-x86-64.so.2 is.
func isLoader(name string) bool {
	return name == "ld.so" || strings.HasPrefix(name, "ld-") && strings.Contains(name, ".so")
}

// ScriptProgram returns the program whose entry point has this file name, or
// else the name itself.
func ScriptProgram(name string) string {
	switch name {
	case "npm-cli.js", "npx-cli.js":
		return name[:3]
	case "yarn.js", "yarn.cjs", "pnpm.js", "pnpm.cjs", "pnpm.mjs", "gcloud.py", "gsutil.py", "bq.py", "wrangler.js", "firebase.js", "composer.phar", "wp-cli.phar":
		return strings.TrimSuffix(strings.TrimSuffix(name, path.Ext(name)), "-cli")
	case "yarnpkg":
		return "yarn"
	case "vc.js":
		return "vercel"
	case "django":
		return "django-admin"
	}
	return name
}

func (a *analyser) tmux(c *Command, st state, f frame) {
	o := Leading(c.Args(), "-L -S -f")
	rest := Leading(o.From(1), "-s -t -n -c -e -x -y -l -p").Operands
	switch o.Operand(0) {
	case "new", "new-session", "new-window", "neww", "split-window", "splitw", "run-shell":
		a.code(c, join(rest, " "), nil, st, f)
	case "send-keys", "send":
		// Keys may be meant for any program, so only what parses is a command.
		if n := len(rest) - 1; n > 0 && Listed("Enter C-m", rest[n].Value) {
			if _, err := parse(join(rest[:n], " ").Value, syntax.LangBash); err == nil {
				a.code(c, join(rest[:n], " "), nil, st, f)
			}
		}
	}
}

// Launchers lists the programs, besides git and interpreters, behind which
// [Launch] can find another.
const Launchers = "ld.so hub busybox toybox coreutils gdd gshred microk8s k3s minikube npm-cli.js yarn.js yarn.cjs pnpm.js pnpm.cjs pnpm.mjs " +
	"gcloud.py gsutil.py bq.py wrangler.js firebase.js composer.phar wp-cli.phar yarnpkg vc.js " +
	"ssh autossh mosh vagrant gcloud fly flyctl heroku ansible kubectl oc lxc incus docker podman nerdctl docker-compose podman-compose"
