package policy

import (
	"fmt"
	"strings"
	"testing"
)

func roleFlag(name string) Flags { return Flags{Values: map[string][]string{"role": {name}}} }

func role(name, more string) string {
	return fmt.Sprintf("\n[[roles]]\nname = %q\n%s\n", name, more)
}

const (
	everyTool = "mcp.server_refs = ['*']"
	viewOnly  = "[roles.mcp]\nserver_refs = ['filesystem']\nallowed_tools = ['filesystem:view']"
)

func tableMistakes() map[string]string {
	return map[string]string{
		"role = 'carefull'":                                   `:1: role "carefull" is not a role; did you mean careful?`,
		"sandbox = false":                                     "every run is caged",
		"notify = 'say hi'":                                   `write notify = ["sh", "-c", "say hi"]`,
		"notify = [1]":                                        "takes a list of strings",
		"notify = ['']":                                       "cannot be part of a command",
		"[[role]]":                                            "did you mean roles?",
		"[[guard]]":                                           "move the table to .agents/guardrails.toml",
		"[roles]\nname = 'a'":                                 "write [[roles]]",
		"[[roles]]\nsystem = 'a'":                             "has no name",
		role("a", "") + role("a", ""):                         ":7: name \"a\" is already taken on line 3",
		role("a", "sytem = ''"):                               "did you mean system?",
		role("a", "server_refs = []"):                         "put it under [roles.mcp]",
		role("a", "keep = '9d'"):                              "above the first table",
		role("a", "careful = 'yes'"):                          "takes true or false",
		role("a", "mcp.server_ref = []"):                      "did you mean server_refs?",
		role("a", "mcp.server_refs = ['']"):                   "does not name a server",
		"[rules]\ngit-forse-push = 'ask'":                     ":2: unknown rule \"git-forse-push\"; did you mean git-force-push?",
		"[rules]\ngit = 'warn'":                               `takes "allow", "ask" or "deny"`,
		"[rules]\ngit = false":                                `takes "allow", "ask" or "deny"`,
		"[rules]\nhide = ['a']":                               "move it above the first table",
		"[rules]\n[rules]":                                    ":2: rules is already set on line 1",
		"[[rules]]":                                           "rules is not one table",
		"[[mcp.servers]]\nname = 'a b'":                       "does not name a server",
		"mcp.servers = [{name='a',type='http'}]":              "has no url",
		"mcp.servers = [{name='a',type='sdtio'}]":             "did you mean stdio?",
		role("a", "mcp.allowed_tools = ['filesystem:veiw']"):  "did you mean view?",
		role("a", "mcp.allowed_tools = ['db:*_all']"):         "is not a tool's pattern",
		role("a", "[roles.mcp]\nserver_refs = ['filesytem']"): "did you mean filesystem?",
	}
}

func TestMistakesInTables(t *testing.T) {
	for _, path := range []string{userPath, projectPath} {
		f := newFixture(t)
		for content, want := range tableMistakes() {
			f.write(path, content)
			f.refuses(Flags{}, want)
		}
	}
	newFixture(t).refuses(roleFlag("analist"), `--role "analist" is not a role; did you mean analyst?`)
}

func TestLooseningTheGuardNeedsTrust(t *testing.T) {
	// inForce is everything that the cases change.
	inForce := func(p Policy) string {
		r, _ := p.Guard.Find(p.Role)
		analyst, _ := p.Guard.Find("analyst")
		var bound []string
		for _, r := range p.Guard.Roles {
			bound = append(bound, r.SubAgents...)
		}
		return fmt.Sprint(r, analyst, bound, p.Notify, p.Guard.Rules)
	}
	for _, c := range []struct {
		user, project string
		needsTrust    bool
	}{
		{"", "role = 'careful'", false},
		{"", "role = 'analyst'", false},
		{"role = 'careful'", "role = 'analyst'", false},
		{"role = 'careful'", "role = 'developer'", true},
		{"role = 'analyst'", "role = 'careful'", true},
		{"", "role = 'mine'" + role("mine", everyTool), false},
		{"role = 'careful'", "role = 'mine'" + role("mine", everyTool), true},
		{"role = 'careful'", "role = 'mine'" + role("mine", "careful = true\n"+everyTool), false},
		{"", role("developer", viewOnly), false},
		{"", role("analyst", everyTool), true},
		{"role = 'analyst:go'", role("analyst:go", everyTool), true},
		{"role = 'careful'", role("careful", everyTool), true},
		{role("r", "sub_agents = ['a']\n"+viewOnly), role("r", viewOnly), true},
		{"", role("r", "sub_agents = ['a']\n"+viewOnly), false},
		{"", "rules.publish = 'deny'", false},
		{"", "rules.git = 'deny'", false},
		{"", "rules.deploy = 'ask'", false},
		{"", "rules.deploy = 'allow'", true},
		{"", "rules.git-force-push = 'ask'", true},
		{"", "rules.git = 'ask'", true},
		{"rules.git = 'allow'", "rules.git = 'ask'", false},
		{"rules.publish = 'deny'", "rules.publish = 'ask'", true},
		{"", "notify = ['logger']", true},
		{"notify = ['logger']", "notify = []", true},
	} {
		f := newFixture(t)
		f.write(userPath, c.user)
		without := inForce(f.load(Flags{}))
		f.write(projectPath, c.project)
		before := f.load(Flags{})
		listed := f.trust()
		trusted := inForce(f.load(Flags{}))
		want := trusted
		if c.needsTrust {
			want = without
		}
		if trusted == without || inForce(before) != want || (len(listed) > 0) != c.needsTrust || len(before.Untrusted) != len(listed) {
			t.Errorf("%+v: listed %v\n without %s\n untrusted %s\n trusted %s", c, listed, without, inForce(before), trusted)
		}
	}
}

func TestAnUntrustedExceptionLeavesItsFamilyTight(t *testing.T) {
	f := newFixture(t)
	f.write(projectPath, "[rules]\npublishing = 'deny'\npublish = 'allow'")
	equal(t, "untrusted", f.load(Flags{}).Guard.Rules["publish"].Action.String(), "deny")
	f.trust()
	equal(t, "trusted", f.load(Flags{}).Guard.Rules["publish"].Action.String(), "allow")
}

func TestTheUsersRoleMayComeFromTheProject(t *testing.T) {
	f := newFixture(t)
	f.write(userPath, "role = 'theirs'\nsandbox = true")
	f.refuses(Flags{}, `config.toml:1: role "theirs" is not a role`)
	_, err := LoadUser(f.env, f.workspace)
	must(t, err)
	equal(t, "the flag wins", f.load(roleFlag("careful")).Guard.RoleName, "careful")
	f.write(projectPath, role("theirs", viewOnly))
	equal(t, "role", f.load(Flags{}).Guard.RoleName, "theirs")
}

func TestNotifyRunsNothingThatAnAgentCanChange(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"project/n", "data/n", "bin/n"} {
		f.script("home/"+name, "")
	}
	f.link("home/bin/link", "../project/n")
	for _, argv := range []string{`"./n"`, `"sh", "n"`, `"python3", "-u", "~/project/n"`, `"~/bin/link"`, `"~/data/n"`} {
		f.write(userPath, "write = ['~/data']\nnotify = ["+argv+"]")
		f.refuses(Flags{}, "config.toml:2: notify")
	}
	for argv, want := range map[string]string{`"~/bin/n", "n"`: f.path("home/bin/n") + "|n", `"sh", "-c", "a\nb", "n"`: "sh|-c|a\nb|n"} {
		f.write(userPath, "notify = ["+argv+"]")
		equal(t, argv, strings.Join(f.load(Flags{}).Notify, "|"), want)
	}
}
