package policy

import "testing"

func TestAgents(t *testing.T) {
	f := newFixture(t)
	f.write(userPath, "[[agents]]\nname = 'mine'\nwrite = ['~/.mine']\n")
	f.write(projectPath, "agent = 'none'\nunattended = true\n[[agents]]\nname = 'mine'\nallow_host = ['example.com']\n")
	p := f.load(Flags{})
	equal(t, "without trust", []any{p.Agent, p.Unattended, p.Agents, len(p.Untrusted)}, []any{"", false, []Agent{{Name: "mine", Write: f.paths("home/.mine")}}, 3})
	f.trust()
	p = f.load(Flags{Values: map[string][]string{"agent": {"mine"}}})
	equal(t, "with it", []any{p.Agent, p.Unattended, p.ByFlag, p.Agents}, []any{"mine", true, []string{"agent"}, []Agent{{Name: "mine", AllowHosts: []string{"example.com"}}}})

	for text, want := range map[string]string{
		"name = 'none'":                              "means no profile",
		"name = '..'":                                "does not name an agent",
		"commands = ['a']":                           "has no name",
		"name = 'a'\ncommands = ['*']":               "is not a program's name",
		"name = 'a'\nwrite = ['state']":              "is not a full path",
		"name = 'a'\nallow_hosts = ['b']":            "did you mean allow_host?",
		"name = 'a'\nallow_host = ['https://b.org']": "is a URL",
		"name = 'a'\nbase_url_env = ['http://b']":    "does not name a variable",
	} {
		f.write(projectPath, "[[agents]]\n"+text)
		f.refuses(Flags{}, want)
	}
}
