package run

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/cage/plan"
	"github.com/belay-sh/belay/internal/gitfile"
)

// maxGitConfigs bounds the files that includes may lead to.
const maxGitConfigs = 64

func userGitConfigs(home string, env []string) []string {
	if name := plan.Getenv(env, "GIT_CONFIG_GLOBAL"); name != "" {
		return []string{name}
	}
	return []string{configHome(home, env) + "/git/config", home + "/.gitconfig"}
}

// gitPaths calls visit for each setting that names a file, in the order in which
// git reads them. It goes into an included file if visit returns true.
func gitPaths(configs []string, home string, read func(string) []byte, visit func(key, path string) bool) {
	left := maxGitConfigs
	var walk func(config string)
	walk = func(config string) {
		if left--; left < 0 {
			return
		}
		settings, _ := gitfile.ParseConfig(read(config)) // git will say what is wrong
		for _, s := range settings {
			include := s.Key == "include.path" || strings.HasPrefix(s.Key, "includeif.") && strings.HasSuffix(s.Key, ".path")
			if !include && !slices.Contains([]string{"core.excludesfile", "core.attributesfile", "commit.template"}, s.Key) {
				continue
			}
			name := s.Value
			if rest, ok := strings.CutPrefix(name, "~/"); ok {
				name = filepath.Join(home, rest)
			} else if include && !filepath.IsAbs(name) {
				name = filepath.Join(filepath.Dir(config), name)
			}
			if visit(s.Key, name) && include {
				walk(name)
			}
		}
	}
	for _, config := range configs {
		walk(config)
	}
}

// gitSettingFiles returns the files that the user's own git settings name.
func gitSettingFiles(home string, env []string) (names []string) {
	read := func(name string) []byte {
		data, _ := gitfile.ReadFile(name, gitfile.MaxConfig)
		return data
	}
	gitPaths(userGitConfigs(home, env), home, read, func(_, name string) bool {
		names = append(names, name)
		return true
	})
	return names
}

// userExcludes returns the patterns that a repository has from core.excludesFile.
// It does not weigh conditional includes.
func (d *disguiser) userExcludes(r *repository) string {
	var file string
	configs := slices.Concat([]string{"/etc/gitconfig"}, userGitConfigs(d.home, d.env), []string{r.common + "/config"})
	gitPaths(configs, d.home, d.read, func(key, name string) bool {
		if key == "core.excludesfile" {
			if file = name; !filepath.IsAbs(file) {
				file = filepath.Join(r.top, file)
			}
		}
		return key == "include.path"
	})
	return string(d.read(cmp.Or(file, configHome(d.home, d.env)+"/git/ignore")))
}
