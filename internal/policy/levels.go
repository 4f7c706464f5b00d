package policy

import (
	"fmt"
	"slices"
)

// A builder stacks the levels, earliest first.
type builder struct {
	env       Env
	workspace string
	// policy holds all but the paths, which are in rules until the end.
	policy Policy
	rules  []rule
	// chosen holds the setting that last set each of role and notify.
	chosen map[string]Setting
}

// A level says how to take the entries from one source.
type level struct {
	// dir is where relative paths start.
	dir string
	// trusted is false to skip the entries that need trust.
	trusted bool
	// portable drops grants of paths that do not exist, instead of failing.
	portable bool
}

// newBuilder starts with the defaults and the user's file.
func newBuilder(env Env, workspace string) (*builder, error) {
	b := &builder{env: env, workspace: resolve(workspace).target, policy: defaults(), chosen: map[string]Setting{}}
	user, err := readUserFile(env)
	if user != nil {
		b.policy.UserFile = user.path
		b.addTables(user.tables, true)
		b.defineCredentials(user.credentials)
		_, err = b.add(user.entries, level{dir: b.workspace, trusted: true, portable: true})
	}
	return b, err
}

// addProject returns the settings that need trust, whether or not they have it.
func (b *builder) addProject(project *file, trusted bool) ([]Setting, error) {
	if err := refuseCredentials(project); err != nil {
		return nil, err
	}
	inTables := b.addTables(project.tables, trusted)
	needTrust, err := b.add(project.entries, level{dir: b.workspace, trusted: trusted})
	needTrust = append(needTrust, inTables...)
	slices.SortStableFunc(needTrust, func(a, b Setting) int { return a.Line - b.Line })
	b.policy.ProjectFile = project.path
	if !trusted {
		b.policy.Untrusted = needTrust
	}
	return needTrust, err
}

func (b *builder) addFlags(flags Flags) error {
	var entries []entry
	for _, k := range keys() {
		values := flags.Values[k.name]
		if k.flag != nil {
			values = k.flag(flags)
		}
		for _, value := range values {
			e := entry{Setting: Setting{Key: k.name, Value: value}, key: &k}
			var bad *problem
			if k.shape == boolean && value != "true" && value != "false" {
				bad = &problem{"is neither true nor false", "give the flag alone"}
			} else if k.parse != nil {
				e.change, bad = k.parse(value)
			}
			if bad != nil {
				return bad.of(e.Setting)
			}
			entries = append(entries, e)
		}
	}
	_, err := b.add(entries, level{dir: b.env.Dir, trusted: true})
	return err
}

func (b *builder) add(entries []entry, l level) (needTrust []Setting, err error) {
	var named, taken []rule
	for _, e := range entries {
		if e.change != nil {
			changed := b.policy
			needsTrust := e.change(&changed)
			if needsTrust {
				needTrust = append(needTrust, e.Setting)
			}
			if l.trusted || !needsTrust {
				b.policy, b.chosen[e.Key] = changed, e.Setting
			}
			if e.Key == "credential" && l.trusted {
				if err := b.checkCredential(e.Setting); err != nil {
					return nil, err
				}
			}
			if e.Key == "role" && !l.portable {
				if err := b.checkRole(e.Value, e.Setting); err != nil {
					return nil, err
				}
			}
			continue
		}

		r, err := newRule(e, l.dir, b.env.Home)
		if err != nil {
			return nil, err
		}
		if err := contradiction(named, r); err != nil {
			return nil, err
		}
		named = append(named, r)
		if r.grants() && !slices.ContainsFunc(b.rules, r.repeats) {
			needTrust = append(needTrust, e.Setting)
			if !l.trusted {
				continue
			}
		}
		if r.grants() && r.missing() && l.portable {
			continue
		}
		taken = append(taken, r)
	}
	return needTrust, b.override(taken)
}

// contradiction refuses a path that one level both hides and grants.
func contradiction(level []rule, r rule) error {
	for _, other := range level {
		if other.target != r.target || other.grants() == r.grants() {
			continue
		}
		cause := "contradicts --" + other.Key
		if other.File != "" {
			cause = fmt.Sprintf("contradicts %s on line %d", other.Key, other.Line)
		}
		return (&problem{cause, "keep one of them"}).of(r.Setting)
	}
	return nil
}

// override adds the rules of one level, in place of earlier levels' rules for
// the same paths.
func (b *builder) override(level []rule) error {
	all := slices.Concat(b.rules, level)
	for _, r := range all {
		if bad := b.check(r, all); bad != nil {
			return bad.of(r.Setting)
		}
	}
	for _, r := range level {
		b.rules = slices.DeleteFunc(b.rules, r.displaces)
	}
	for _, r := range level {
		// Within a level, write includes read.
		included := r.key.access == canRead && slices.ContainsFunc(level, func(other rule) bool {
			return other.key.access == canWrite && other.target == r.target
		})
		if !included && !slices.ContainsFunc(b.rules, r.repeats) {
			b.rules = append(b.rules, r)
		}
	}
	return nil
}

func (b *builder) finish() Policy {
	policy := b.policy
	policy.Guard.RoleName = policy.Role
	for _, k := range append(agentKeys(), key{name: "verify"}) {
		if s, set := b.chosen[k.name]; set && s.File == "" {
			policy.ByFlag = append(policy.ByFlag, k.name)
		}
	}
	for _, r := range b.rules {
		list := r.key.paths(&policy)
		*list = append(*list, r.path)
	}
	return policy
}
