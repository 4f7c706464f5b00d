package run

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/cage/plan"
	"github.com/belay-sh/belay/internal/credential"
	"github.com/belay-sh/belay/internal/credential/proxy"
	"github.com/belay-sh/belay/internal/egress"
	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/policy"
)

// viaCredential marks the audit log's records of inspected requests.
const viaCredential = "credential"

// openCredentials reads the secrets that the run borrows, and has the gate hand
// their hosts' connections to a proxy.
func (s *supervisor) openCredentials(gate *egress.Config) (err error) {
	p := &s.Policy
	if len(p.Credentials) == 0 {
		return nil
	}
	m := credential.Machine{
		Home: s.Env.Home, Env: slices.Concat(os.Environ(), p.Env), BaseURLs: s.keys.urls,
		Origin: s.readOrigin,
		Writable: func(path string) bool {
			if !filepath.IsAbs(path) {
				path = filepath.Join(s.Env.Dir, path)
			}
			return p.CageCanChange(s.Path, path)
		},
	}
	var definitions []credential.Definition
	for _, name := range slices.Compact(slices.Sorted(slices.Values(p.Credentials))) {
		definitions = append(definitions, p.Credential(name))
	}
	if s.borrowed, err = credential.Open(definitions, m); err != nil {
		return err
	}
	lender, err := proxy.New(proxy.Config{
		Loans: s.borrowed.Loans, ExtraRoots: m.ExtraRoots, Decided: s.inspected,
		Dial: func(ctx context.Context, address string) (net.Conn, error) { return s.egress.Dial(ctx, address) },
	})
	if err != nil {
		return err
	}
	s.onClose(lender.Close)
	s.borrowed.Trust(lender.Authority(), m)
	for _, l := range s.borrowed.Loans {
		if l.Unasked = slices.Contains(s.keys.lent, l.Name); l.Unasked {
			l.BesideLogin = s.keys.hasLogin
		}
		gate.Inspected = append(gate.Inspected, l.Site.Address())
	}
	gate.Inspect = lender.Serve
	return nil
}

const originKey = "remote.origin.url"

// readOrigin returns the remote's URL as it is now. Whose that is can only be told
// after the first checkpoint, by checkOrigin.
func (s *supervisor) readOrigin() (string, error) {
	// git will say what is wrong with a config.
	config, _ := gitfile.ReadFile(filepath.Join(s.gitDir(), "config"), gitfile.MaxConfig)
	settings, _ := gitfile.ParseConfig(config)
	i := slices.IndexFunc(settings, func(s gitfile.Setting) bool { return s.Key == originKey })
	if i < 0 {
		return "", errors.New("the workspace has no remote origin; add it")
	}
	s.origin = settings[i].Value
	return s.origin, nil
}

// checkOrigin keeps an agent from choosing the repository that a later run is lent.
func (s *supervisor) checkOrigin() error {
	if s.origin == "" {
		return nil
	}
	urls, err := s.usersSetting(originKey)
	if err == nil && (len(urls) == 0 || urls[0] != s.origin) {
		err = errors.New("the credential github: the remote origin is not the one that you had; approve the change, or name the repository with GH_REPO=OWNER/NAME")
	}
	return err
}

func (s *supervisor) inspected(d proxy.Decision) {
	r := audit.Record{Kind: audit.Network, Verdict: audit.Deny, Subject: d.Request, Via: viaCredential, Rule: d.Credential, Reason: d.Reason}
	if d.Allowed {
		r.Verdict = audit.Allow
	}
	s.audit.Add(r)
}

// hideSources keeps the secrets' sources from the cage, also those of the credentials
// that this run does not borrow, and puts the placeholders there.
func (s *supervisor) hideSources(spec *cage.Spec) {
	p := &s.Policy
	withhold := func(secret func(name, value string) bool) {
		spec.Env = slices.DeleteFunc(spec.Env, func(entry string) bool {
			name, value, _ := strings.Cut(entry, "=")
			found := secret(name, value)
			if found && !slices.Contains(s.withheld, name) {
				s.withheld = append(s.withheld, name)
			}
			return found
		})
	}
	for _, d := range p.Defined {
		if d.Variable != "" && !slices.Contains(p.Env, d.Variable) {
			withhold(func(name, _ string) bool { return name == d.Variable })
		}
		// One that the landlock tier cannot hide is refused when it is borrowed.
		if d.File != "" && (p.Cage != policy.CageLandlock || !p.CageCanChange(s.Path, d.File)) {
			spec.Hide = append(slices.Clip(spec.Hide), d.File)
		}
	}
	if s.borrowed != nil {
		withhold(func(_, value string) bool { return s.borrowed.Holds(value) })
		setEnv(spec, s.borrowed.Env)
		s.withheld = slices.DeleteFunc(s.withheld, func(name string) bool { return plan.Getenv(s.borrowed.Env, name) != "" })
		for _, f := range s.borrowed.Files {
			spec.Texts = append(spec.Texts, plan.Text(f))
		}
	}
	slices.Sort(s.withheld)
}

// secretVariables returns the variables whose values are to be kept out of logs, as
// secret.NewRedactor takes them.
func (w *Workspace) secretVariables() []string {
	names := slices.Clone(w.Policy.Env)
	for _, d := range w.Policy.Defined {
		if d.Variable != "" {
			names = append(names, d.Variable)
		}
	}
	return names
}
