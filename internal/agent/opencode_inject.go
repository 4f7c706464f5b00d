package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// injectOpencode names the plugin in a variable. Settings can only add to the list of
// plugins, and that variable's come last.
func injectOpencode(l Launch) (in Injection, err error) {
	in.Env = []string{"OPENCODE_DB=" + l.At(opencodeData(l.Place)) + "/" + opencodeDatabase + "/opencode.db"}
	// What it starts gets the user's values again.
	restored := table{}
	if !l.Mounts {
		for variable, folder := range map[string]string{"XDG_DATA_HOME": opencodeData(l.Place), "XDG_STATE_HOME": opencodeState(l.Place)} {
			in.Env, restored[variable] = append(in.Env, variable+"="+path.Dir(l.At(folder))), path.Dir(folder)
		}
	}
	given, err := parseSettings([]byte(l.Getenv("OPENCODE_CONFIG_CONTENT")), false)
	if err != nil {
		return in, fmt.Errorf("OPENCODE_CONFIG_CONTENT: %w; correct it", err)
	}
	owners := opencodeOwners(l, given)
	addOpencodeProviders(&in, l, owners)
	if opencodeProfile().IsChore(l.Args) {
		if slices.Contains(l.Args, "login") {
			in.Notices = append(in.Notices, "warning: a new login is not kept, since it would open hosts to later runs; log in without belay")
		}
		return in, nil
	}
	pure := func(arg string) bool { return arg == "--pure" || arg == "--pure=true" }
	switch {
	case slices.ContainsFunc(flagsOf(l.Args), pure) || !slices.Contains([]string{"", "0", "false"}, strings.ToLower(l.Getenv("OPENCODE_PURE"))):
		return in, errors.New("--pure (or OPENCODE_PURE) would drop belay's hooks, which are a plugin; leave it out")
	case len(l.Args) > 0 && l.Args[0] == "attach" || len(flagValues(l.Args, "--attach")) > 0:
		return in, errors.New("the server that it attaches to would do the work, outside the cage; start that under belay instead: belay run --publish PORT opencode serve --port PORT")
	}
	plugin := File{l.Fixed + "/belay.js", []byte(OpencodePlugin(l.Hook) + "\nObject.assign(process.env, " + compactJSON(restored) + ")\n")}
	given["plugin"] = append(at[[]any](given, "plugin"), plugin.Path)
	in.Files, in.Env = append(in.Files, plugin), append(in.Env, "OPENCODE_CONFIG_CONTENT="+compactJSON(given), "OPENCODE_PURE=0")
	// With no such file it would go to npm at every start, and wait for the refusal.
	if lock := opencodeConfig(l.Place) + "/package-lock.json"; l.Mounts && !slices.Contains(l.List(path.Dir(lock)), "package.json") {
		in.Files = append(in.Files, File{lock, []byte(`{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}`)})
	}
	fromNPM := func(spec any) bool {
		name, _ := spec.(string)
		return name != "" && !strings.HasPrefix(name, "file:") && !strings.ContainsAny(name[:1], "./")
	}
	if !l.Mounts && slices.ContainsFunc(at[[]any](owners, "plugin"), fromNPM) {
		in.Notices = append(in.Notices, "warning: in the landlock tier opencode has a cache of its own, and goes without your plugins from npm until one run has --allow-host @npm")
	}
	if l.Unattended {
		in.Args = withoutFlags(l.Args, "--auto")
	}
	return in, nil
}

// opencodeOwners merges the settings that no cage can have written. opencode itself
// complains of a broken file.
func opencodeOwners(l Launch, given table) table {
	read := func(dirs ...string) (layers []table) {
		for _, dir := range dirs {
			for _, name := range []string{"config.json", "opencode.json", "opencode.jsonc"} {
				if t, _ := readSettings(l, dir+"/"+name); path.IsAbs(dir) && !strings.HasPrefix(dir+"/", l.Workspace+"/") {
					layers = append(layers, t)
				}
			}
		}
		return layers
	}
	layers := read(opencodeConfig(l.Place))
	if name := l.Getenv("OPENCODE_CONFIG"); path.IsAbs(name) && !strings.HasPrefix(name, l.Workspace+"/") {
		t, _ := readSettings(l, name)
		layers = append(layers, t)
	}
	layers = slices.Concat(layers, read(l.Home+"/.opencode", l.Getenv("OPENCODE_CONFIG_DIR")), []table{given}, read("/etc/opencode"))
	return layered(func(keys []string) bool { return keys[0] == "plugin" }, layers...)
}

// addOpencodeProviders adds the hosts and keys of the providers that the user has named,
// logged in to or used last. If there is none, it takes those whose keys are set.
func addOpencodeProviders(in *Injection, l Launch, owners table) {
	logins, _ := readSettings(l, opencodeData(l.Place)+"/auth.json")
	used, _ := readSettings(l, opencodeState(l.Place)+"/model.json")
	models := append(flagValues(l.Args, "-m", "--model"), at[string](owners, "model"), at[string](owners, "small_model"))
	for name := range at[table](owners, "agent") {
		models = append(models, at[string](owners, "agent", name, "model"))
	}
	if recent := at[[]any](used, "recent"); len(recent) > 0 {
		last, _ := recent[0].(table)
		models = append(models, at[string](last, "providerID"))
	}
	names := slices.Collect(maps.Keys(at[table](owners, "provider")))
	for _, model := range models {
		if name, _, _ := strings.Cut(model, "/"); name != "" {
			names = append(names, name)
		}
	}
	for name := range logins {
		if at[string](logins, name, "type") != "" {
			names = append(names, name)
		}
	}
	known := knownOpencodeProviders()
	if len(names) == 0 {
		for name, p := range known {
			if name == "opencode" || slices.ContainsFunc(p.keys, func(key string) bool { return l.Getenv(key) != "" }) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		enabled := at[[]any](owners, "enabled_providers")
		if !slices.Contains(at[[]any](owners, "disabled_providers"), any(name)) && (enabled == nil || slices.Contains(enabled, any(name))) {
			addOpencodeProvider(in, l, name, known[name], at[table](owners, "provider", name))
		}
	}
}

func addOpencodeProvider(in *Injection, l Launch, name string, p opencodeProvider, settings table) {
	variable := func(text string) string {
		_, rest, _ := strings.Cut(text, "{env:")
		name, _, _ := strings.Cut(rest, "}")
		return name
	}
	keys := append(slices.Clone(p.keys), variable(at[string](settings, "options", "apiKey")))
	for _, key := range at[[]any](settings, "env") {
		keys = append(keys, fmt.Sprint(key))
	}
	url := cmp.Or(at[string](settings, "options", "baseURL"), at[string](settings, "api"))
	if from := variable(url); from != "" {
		url = strings.Replace(url, "{env:"+from+"}", l.Getenv(from), 1)
	} else if url == "" && (name == "anthropic" || name == "openai") {
		url = l.Getenv(strings.ToUpper(name) + "_BASE_URL")
	}
	if in.addProvider(url, keys...); url != "" {
		return
	}
	for _, host := range p.hosts {
		in.URLs = append(in.URLs, "https://"+host)
	}
	if p.hosts == nil {
		in.Notices = append(in.Notices, fmt.Sprintf("belay does not know the provider %.40q; give its host with --allow-host, and a key in a variable with --env", name))
	}
}
