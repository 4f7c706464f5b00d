package policy

import (
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/credential"
)

func TestCredentials(t *testing.T) {
	f := newFixture(t)
	const rest = "hosts = ['api.test']\nallow = ['GET /**']\n"
	f.write(userPath, "[[credentials]]\nname = 'api'\nfile = '~/key'\n"+rest+"[[credentials]]\nname = 'github'\ncommand = ['~/token', 'a']\n")
	p := f.load(Flags{Values: map[string][]string{"credential": {"api", "npm"}}})
	equal(t, "borrowed", p.Credentials, []string{"api", "npm"})
	equal(t, "defined", p.Defined, []credential.Definition{
		{Name: "api", File: f.path("home/key"), Hosts: []string{"api.test"}, Allow: []string{"GET /**"}},
		{Name: "github", Command: []string{f.path("home/token"), "a"}},
	})

	for text, want := range map[string]string{
		rest:                                                        "has no source",
		"variable = 'A'\nfile = '/a'\n" + rest:                      "more than one",
		"variable = 'pasted-secret'\n" + rest:                       "is not the name of a variable",
		"file = 'pasted-secret'\n" + rest:                           "is not a full path",
		"command = 'echo pasted-secret'":                            "takes a program",
		"command = ['./token']":                                     "takes a program",
		"variable = 'A'\nallow = ['GET /']":                         "has no hosts",
		"hosts = ['https://a:pasted-secret@b.test']":                "a login",
		"header = 'X-Key: pasted-secret'":                           "one {}",
		"allow = ['/a']":                                            "is not a method and a path",
		"variable = 'A'\nhosts = ['a.test']\nallow = ['!GET /a']":   "allows nothing",
		"variable = 'A'\n" + rest + "[[credentials]]\nname = 'api'": "api",
		"secret = 'pasted-secret'":                                  "secret",
	} {
		f.write(userPath, "[[credentials]]\nname = 'api'\n"+text)
		if message := f.refuses(Flags{}, want); strings.Contains(message, "pasted") {
			t.Errorf("the error quotes the value: %s", message)
		}
	}
}
