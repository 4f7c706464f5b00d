package run

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/agentstate"
	"github.com/belay-sh/belay/internal/credential"
)

// minLentKey keeps a stand-in such as "ollama", which a local server ignores, from
// being taken for a secret and masked in every reply.
const minLentKey = 12

// agentKeys is what a profile adds to the run's credentials.
type agentKeys struct {
	// lent holds the credentials that the user did not ask for.
	lent []string
	// urls holds the base URLs that the agent's settings give to a key's variable.
	urls map[string][]string
	// hasLogin is set if the agent may prefer a login of its own to the keys.
	hasLogin bool
}

// lendKeys has an agent's keys lent to it, and passes those that cannot be.
func (s *supervisor) lendKeys(a *agentRun, in agent.Injection) {
	p := &s.Policy
	s.keys = agentKeys{urls: in.KeyURLs, hasLogin: hasLogin(a)}
	a.Keys = slices.Concat(a.Keys, slices.Sorted(maps.Keys(in.KeyURLs)))
	var passed []string
	wanted := map[string]bool{}
	for _, variable := range a.Keys {
		name, value := credential.ProviderOf(variable), a.place.Getenv(variable)
		switch {
		case name != "" && slices.Contains(p.Credentials, name):
		case name == "" || namesVariable(p.Env, variable) || value != "" && len(value) < minLentKey:
			passed = append(passed, name)
		case value != "" && in.KeyURLs == nil && len(in.URLs) > 0:
			s.notify(fmt.Sprintf("%s is in the cage, since belay cannot tell whether it is for a base URL in the agent's settings; "+
				"--credential %s keeps it out, with that URL as the credential's host", variable, name))
			passed = append(passed, name)
		case value != "" || p.Credential(name).HasSource():
			wanted[name] = true
		}
	}
	// A provider's keys go one way together, since its host refuses a key that is not lent.
	for _, variable := range a.Keys {
		name := credential.ProviderOf(variable)
		if slices.Contains(passed, name) {
			p.Env = append([]string{variable}, p.Env...)
		} else if wanted[name] && !slices.Contains(s.keys.lent, name) {
			s.keys.lent = append(s.keys.lent, name)
		}
	}
	p.Credentials = slices.Concat(p.Credentials, s.keys.lent)
	a.state.Keys = map[string]agentstate.Key{}
	for _, variable := range a.Keys {
		if name, value := credential.ProviderOf(variable), strings.TrimSpace(a.place.Getenv(variable)); value != "" && slices.Contains(p.Credentials, name) {
			a.state.Keys[variable] = agentstate.Key{Value: value, Placeholder: credential.Placeholder(name)}
		}
	}
}

// namesVariable reports whether the policy's env passes or sets a variable.
func namesVariable(env []string, variable string) bool {
	return slices.ContainsFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		prefix, wild := strings.CutSuffix(name, "*")
		return name == variable || wild && strings.HasPrefix(variable, prefix)
	})
}

func hasLogin(a *agentRun) bool {
	if a.Folders == nil {
		return false
	}
	return slices.ContainsFunc(a.Folders(a.place), func(f agent.Folder) bool {
		return slices.ContainsFunc(f.Entries, func(e agent.Entry) bool {
			if !e.Login {
				return false
			}
			info, err := os.Stat(cmp.Or(e.Host, filepath.Join(f.Path, e.Name)))
			return err == nil && info.Size() > int64(len("{}\n"))
		})
	})
}
