package cage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage"
)

type spec = cage.Spec

func TestOnlyTheWorkspaceIsWritable(t *testing.T) {
	withABIs(t, func(w *world) {
		w.write(".bashrc", "old")
		w.write("notes/a", "old")
		w.allows(spec{}, "mkdir -p a/b && echo x > a/b/f && ln a/b/f g && mv a/b c && cat ~/.bashrc", "old")
		w.holds("work/c/f", "x\n")
		for _, script := range []string{
			"echo x > ~/.bashrc", "echo x > ~/new", "echo x > ~/notes/new", "rm ~/notes/a",
			"chmod 600 ~/notes/a", "touch ~/notes/a", "ln -sf ~/notes/a link && echo x > link",
		} {
			w.denies(spec{}, script, unix.EROFS)
		}
		w.denies(spec{}, "ln ~/notes/a hard", unix.EXDEV)
		w.holds(".bashrc", "old")
		w.holds("notes/a", "old")
		w.lacks("new")
		w.lacks("notes/new")

		w.allows(spec{Write: w.paths(".bashrc", "notes")}, "echo x > ~/.bashrc && echo y > ~/notes/new", "")
		w.holds(".bashrc", "x\n")
		w.holds("notes/new", "y\n")
	}, 0, 4, 2)
}

func TestNothingIsLeftOnTheHost(t *testing.T) {
	eachABI(t, func(w *world) {
		rules := spec{Hide: w.paths("work/.env", "absent"), Private: w.paths(".config/belay")}
		w.allows(rules, "true", "")
		rules.Private, rules.Write = nil, []string{w.home} // together they are TestMissingOwnFolders
		w.allows(rules, "true", "")
		found, err := filepath.Glob(w.root + "/*/*")
		w.check(err)
		if entries, _ := os.ReadDir(w.work); len(entries) != 0 || len(found) != 1 {
			w.Errorf("the host has %v and %v", found, entries)
		}
	})
}

func TestTemporaryFolders(t *testing.T) {
	eachABI(t, func(w *world) {
		w.write(w.root+"/host", secret)
		w.denies(spec{}, "cat "+w.root+"/host", unix.ENOENT)
		w.allows(spec{Read: []string{w.root + "/host"}}, "wc -c < "+w.root+"/host", "6")

		name := filepath.Base(w.root) + "-inside"
		w.allows(spec{}, `for d in /tmp /var/tmp /dev/shm "$XDG_RUNTIME_DIR"; do echo x > $d/`+name+` || exit; done; stat -c %a "$XDG_RUNTIME_DIR"`, "700")
		for _, dir := range []string{"/tmp/", "/var/tmp/", "/dev/shm/"} {
			w.lacks(dir + name)
		}
		for wanted, given := range map[string]string{w.root + "/a/b": w.root + "/a/b", w.work: w.work, w.home: "/tmp", "/absent": "/tmp", "relative": "/tmp"} {
			w.allows(spec{Env: []string{"TMPDIR=" + wanted}}, `f=$(mktemp) && rm $f && echo $TMPDIR`, given)
		}

		var machine unix.Sysinfo_t
		w.check(unix.Sysinfo(&machine))
		var total uint64
		for line := range strings.Lines(w.run(spec{}, `stat -f -c '%b %S %c' /tmp /var/tmp /dev/shm "$XDG_RUNTIME_DIR"`).out) {
			var blocks, size, inodes uint64
			if _, err := fmt.Sscan(line, &blocks, &size, &inodes); err != nil || blocks == 0 || inodes == 0 {
				w.Fatalf("no limit in %q (%v)", line, err)
			}
			total += blocks*size + inodes*1024
		}
		if total == 0 || total > machine.Totalram*uint64(machine.Unit)/2 {
			w.Errorf("the temporary folders can take %d bytes", total)
		}
	})
}

func TestCredentialsAreHidden(t *testing.T) {
	eachABI(t, func(w *world) {
		files := []string{
			".ssh/id_ed25519", ".gnupg/private-keys-v1.d/k", ".aws/credentials", ".config/gcloud/credentials.db",
			".kube/config", ".docker/config.json", ".git-credentials", ".config/gh/hosts.yml", ".netrc", ".pypirc",
			".cargo/credentials.toml", ".mozilla/firefox/logins.json", ".local/share/keyrings/login.keyring",
			".config/Bitwarden CLI/data.json", ".claude/.credentials.json", ".bash_history",
		}
		for _, name := range files {
			w.write(name, secret)
		}
		w.write(".cargo/bin/tool", "tool")
		if r := w.run(spec{Args: append([]string{"cat"}, w.paths(files...)...)}, ""); strings.Contains(r.out, secret) || strings.Count(r.out, "Permission denied") != len(files) {
			w.Errorf("got %+v", r)
		}
		w.allows(spec{}, "cat ~/.cargo/bin/tool", "tool")
		w.denies(spec{}, "ls ~/.ssh", unix.EACCES)
		w.denies(spec{}, "ln -s ~/.ssh/id_ed25519 key; cat key", unix.EACCES)
		w.denies(spec{}, "cat /proc/self/root$HOME/.netrc", unix.EACCES)
		w.denies(spec{Read: []string{w.home}}, "cat ~/.netrc", unix.EACCES)

		home := spec{Write: []string{w.home}}
		w.denies(home, "cat ~/.ssh/id_ed25519", unix.EACCES)
		w.denies(home, "echo x > ~/.ssh/authorized_keys", unix.EACCES)
		w.denies(home, "chmod 700 ~/.ssh", unix.EROFS)
		w.denies(home, "mv ~/.config ~/moved", unix.EBUSY)
		w.lacks(".ssh/authorized_keys")
		w.allows(home, "echo x > ~/new && mv ~/new ~/.config/new", "")

		w.allows(spec{Read: w.paths(".ssh", ".netrc")}, "cat ~/.ssh/id_ed25519 ~/.netrc", secret+secret)
		w.write(".ssh/known_hosts", "hosts")
		one := spec{Read: w.paths(".ssh/known_hosts")}
		w.allows(one, "cat ~/.ssh/known_hosts", "hosts")
		w.denies(one, "cat ~/.ssh/id_ed25519", unix.ENOENT)
	})
}

func TestLinkedAndMovedCredentials(t *testing.T) {
	eachABI(t, func(w *world) {
		for _, name := range []string{"dot/aws/credentials", "dot/netrc", "dot/key", "xdg/gh/hosts.yml", "gpg/k", "k1", "work/k2"} {
			w.write(name, secret)
		}
		w.write("dot/bashrc", "rc")
		w.link(".aws", "dot/aws")
		w.link(".netrc", w.path("dot/netrc"))
		w.link(".ssh/id", "../dot/key")
		w.link(".bashrc", "dot/bashrc")
		w.link(".kube", "dot/absent")
		w.link(".docker", ".docker")
		moved := spec{Env: []string{"XDG_CONFIG_HOME=" + w.path("xdg"), "GNUPGHOME=" + w.path("gpg"), "KUBECONFIG=" + w.path("k1") + ":" + w.path("work/k2"), "HISTFILE=/dev/null", "DOCKER_CONFIG=" + w.home}}
		for _, name := range []string{".aws/credentials", "dot/aws/credentials", ".netrc", "dot/netrc", "dot/key", "xdg/gh/hosts.yml", "gpg/k", "k1", "work/k2"} {
			w.denies(moved, "cat ~/"+name, unix.EACCES)
		}
		w.allows(moved, "cat ~/.bashrc /dev/null", "rc")
		w.allows(spec{Read: w.paths(".aws", ".ssh")}, "cat ~/.aws/credentials ~/.ssh/id ~/gpg/k", secret+secret+secret)
	})
}

func TestLaterLoginsStayHidden(t *testing.T) {
	eachABI(t, func(w *world) {
		w.write(".git-credentials", "old")
		w.write("dot/other", "")
		w.write("notes/a", "")
		w.link(".kube", "dot/kube")
		_, wait := w.start(spec{Private: w.paths(".local/state/belay")}, "cd; cat .git-credentials .aws/credentials .kube/config .local/state/belay/x notes/new")
		for _, name := range []string{"fresh", ".aws/credentials", "dot/kube/config", ".local/state/belay/x"} {
			w.write(name, secret)
		}
		w.write("notes/new", "news")
		w.check(os.Rename(w.path("fresh"), w.path(".git-credentials")))
		if r := wait(); strings.Contains(r.out, secret) || !strings.HasSuffix(r.out, "news") {
			w.Errorf("got %+v", r)
		}
	})
}

func TestRulesInsideTheWorkspace(t *testing.T) {
	eachABI(t, func(w *world) {
		w.write("work/a/b/.env", secret)
		w.write("work/keys/k", secret)
		w.write("work/docs/text", "text")
		w.write("work/docs/out/f", "")
		rules := spec{Hide: w.paths("work/a/b/.env", "work/keys"), Read: w.paths("work/docs"), Write: w.paths("work/docs/out")}
		w.denies(rules, "cat a/b/.env", unix.EACCES)
		w.denies(rules, "echo x > keys/new", unix.EACCES)
		w.denies(rules, "echo x > docs/text", unix.EROFS)
		for _, script := range []string{"mv a z", "mv a/b a/z", "mv a/b/.env z", "rm -f a/b/.env", "mv keys z", "mv docs z"} {
			w.denies(rules, script, unix.EBUSY)
		}
		w.lacks("work/z")
		w.lacks("work/keys/new")
		w.holds("work/docs/text", "text")
		// A hard link shows that the pinned folders are still one mount with the rest.
		w.allows(rules, "echo x > docs/out/f && echo y > a/b/f && ln a/b/f f && cat docs/text", "text")
		w.allows(spec{}, "mv a z && cat z/b/.env", secret)

		// An earlier run may have closed the folder, to open it again now.
		w.check(os.Chmod(w.path("work/z"), 0))
		w.denies(spec{Hide: w.paths("work/z/b/.env")}, "chmod 755 z; cat z/b/.env", unix.EACCES)
		w.check(os.Chmod(w.path("work/z"), 0o755))
	})
}

func TestWorkspaceInOddPlaces(t *testing.T) {
	eachABI(t, func(w *world) {
		w.write(".claude/token", secret)
		for _, dir := range []string{w.path(".claude/deep/project"), w.path(".config/nvim"), w.root + "/beside", w.path("a b\n\xff\\,:")} {
			w.check(os.MkdirAll(dir, 0o755))
			w.allows(spec{Workspace: dir}, "echo x > f && ! cat ~/.claude/token 2>/dev/null", "")
			w.holds(dir+"/f", "x\n")
		}
		w.write("work/sub/f", "")
		w.allows(spec{Dir: w.path("work/sub"), Env: []string{"PWD=/"}}, "pwd", w.path("work/sub"))
	})
}

func TestOwnFoldersAreOutOfReach(t *testing.T) {
	eachABI(t, func(w *world) {
		w.write(".local/state/belay/store", secret)
		w.write("dot/config/other/f", "")
		w.link(".config", "dot/config")
		rules := spec{Private: w.paths(".local/state/belay", ".config/belay"), Write: w.paths("", ".local")}
		w.denies(rules, "cat ~/.local/state/belay/store", unix.EACCES)
		w.denies(rules, "echo x > ~/.config/belay/config.toml", unix.EACCES)
		for _, name := range []string{".local", ".local/state", ".local/state/belay", ".config", ".config/belay", "dot", "dot/config", "work"} {
			w.denies(rules, "cd && mv "+name+" "+name+"2", unix.EBUSY)
		}
		w.lacks(".config/belay/config.toml")
		w.allows(rules, "echo x > ~/.config/other/f && echo x > ~/.local/state/new && echo x > ~/new", "")

		// The usual places stay hidden from a run that has its own elsewhere.
		w.denies(spec{Write: rules.Write}, "cat ~/.local/state/belay/store", unix.EACCES)
		w.denies(spec{Write: rules.Write}, "echo x > ~/.config/belay/config.toml", unix.EACCES)
		w.allows(spec{Write: w.paths(".config/belay", ".local/state/belay")}, "echo x > ~/.config/belay/config.toml && cat ~/.local/state/belay/store", secret)

		w.link("shortcut", ".local/state/belay")
		w.refuses(spec{Private: rules.Private, Read: w.paths("shortcut/store")}, "belay's own files")
	})
}

func TestMissingOwnFolders(t *testing.T) {
	eachABI(t, func(w *world) {
		rules := spec{Private: w.paths("config/own")}
		w.allows(rules, "true", "")
		w.lacks("config")

		rules.Write = w.paths("")
		w.allows(rules, "echo x > ~/new && mkdir ~/config/other", "")
		w.denies(rules, "echo x > ~/config/own/policy", unix.EACCES)
		w.lacks("config/own/policy")

		// Where belay cannot create the folder either, the command must not get to.
		w.check(os.Mkdir(w.path("closed"), 0o555))
		rules.Private = w.paths("closed/own")
		w.denies(rules, "chmod 755 ~/closed; mkdir ~/closed/own", unix.EROFS)
		w.allows(spec{Write: rules.Write}, "chmod 755 ~/closed; mkdir ~/closed/own", "")
	})
}

func TestLinksOutOfOwnFolders(t *testing.T) {
	eachABI(t, func(w *world) {
		w.write("dot/belay/policy", "mine")
		w.write("disk/store/pack", secret)
		w.link("config/policy", "../dot/belay/policy")
		w.link("state/workspaces/big", "../../disk/store")
		rules := spec{Private: w.paths("config", "state"), Write: w.paths("dot")}
		w.denies(rules, "echo x > ~/dot/belay/policy", unix.EROFS)
		w.denies(rules, "rm -f ~/dot/belay/policy", unix.EROFS)
		w.denies(rules, "mv ~/dot/belay ~/dot/moved", unix.EBUSY)
		w.denies(rules, "cat ~/disk/store/pack", unix.EACCES)
		w.holds("dot/belay/policy", "mine")
		w.refuses(spec{Private: rules.Private, Read: w.paths("disk/store/pack")}, "belay's own files")
		w.allows(rules, "echo x > ~/dot/other", "")
		w.allows(spec{Write: rules.Write}, "echo x > ~/dot/belay/policy && mv ~/dot/belay ~/dot/moved && cat ~/disk/store/pack", secret)
	})
}

func TestBadGrants(t *testing.T) {
	asUser(t, func(w *world) {
		w.write(".ssh/id", secret)
		w.link("work/out", "../.ssh")
		w.refuses(spec{Read: w.paths("absent")}, `--read "`+w.path("absent")+`": file does not exist`)
		w.refuses(spec{Write: w.paths("work/out")}, "symlink")
		w.refuses(spec{Sockets: w.paths(".ssh/id")}, "not a socket")
		w.refuses(spec{Args: []string{"a\x00b"}}, "NUL")
		folder, err := os.Open(w.home)
		w.check(err)
		w.refuses(spec{Stdin: folder}, "stdin is a folder")
		w.check(folder.Close())
	})
}

func TestStdioByName(t *testing.T) {
	eachCage(t, func(w *world) {
		w.write("in", "input")
		in, err := os.Open(w.path("in"))
		w.check(err)
		out, err := os.Create(w.root + "/out")
		w.check(err)
		w.allows(spec{Stdin: in, Stdout: out}, "cat /dev/stdin > /dev/stdout && echo a > /dev/stderr && echo b > /dev/fd/2", "a\nb")
		w.holds(w.root+"/out", "input")

		// The descriptor leads to the host's own mount, where only Landlock stands in the way.
		w.check(os.Rename(w.path("in"), w.root+"/in"))
		elsewhere, err := os.Open("/dev/fd/" + strconv.Itoa(int(in.Fd())))
		w.check(err)
		w.denies(spec{Stdin: elsewhere}, "echo x > /dev/stdin", unix.EACCES)
		w.holds(w.root+"/in", "input")
		w.abi = 2
		w.refuses(spec{Stdin: in}, "pipe it in")
		for _, f := range []*os.File{in, out, elsewhere} {
			w.check(f.Close())
		}
	})
}

func TestOwnProgram(t *testing.T) {
	asUser(t, func(w *world) {
		w.allows(spec{}, "command -v belay; echo $BELAY_SOCKET", "/run/belay/bin/belay\n"+cage.SocketPath)

		// A binary that has been deleted since it started is still there inside.
		content, err := os.ReadFile(w.self())
		w.check(err)
		w.check(os.WriteFile(w.root+"/copy", content, 0o700))
		out, err := w.command(job{}, "sh", "-c", `exec 3< "$0"; rm "$0"; exec /dev/fd/3 supervise belay probe own unix /tmp/s`, w.root+"/copy").CombinedOutput()
		if err != nil || string(out) != "ok\n" {
			w.Errorf("got %q, %v", out, err)
		}
	})
}
