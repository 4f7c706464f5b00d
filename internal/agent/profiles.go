package agent

import "slices"

// Profiles returns one for each supported agent.
func Profiles() []Profile {
	return []Profile{
		claudeProfile(),
		codexProfile(),
		geminiProfile(),
		opencodeProfile(),
	}
}

// ProfileNamed returns the profile of a supported agent.
func ProfileNamed(name string) (Profile, bool) {
	all := Profiles()
	if i := slices.IndexFunc(all, func(p Profile) bool { return p.Name == name }); i >= 0 {
		return all[i], true
	}
	return Profile{}, false
}
