package cli

import "runtime/debug"

// Release is the version of the packages. sdk/python/pyproject.toml repeats it.
const Release = "0.1.0"

// version adds the commit, where the build recorded one.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return Release
	}
	var commit, modified string
	for _, s := range info.Settings {
		switch {
		case s.Key == "vcs.revision":
			commit = s.Value[:min(len(s.Value), 12)]
		case s.Key == "vcs.modified" && s.Value == "true":
			modified = ", modified"
		}
	}
	if commit == "" {
		return Release
	}
	return Release + " (" + commit + modified + ")"
}
