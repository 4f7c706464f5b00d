package egress

import (
	"slices"
	"strings"
)

// ProxyFromEnv returns the proxy that an environment names, and its exclusions.
func ProxyFromEnv(env []string) (proxy, noProxy string) {
	return firstSet(env, "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "http_proxy", "HTTP_PROXY"),
		firstSet(env, "no_proxy", "NO_PROXY")
}

func firstSet(env []string, names ...string) string {
	for _, name := range names {
		for _, entry := range env {
			if value, ok := strings.CutPrefix(entry, name+"="); ok && strings.TrimSpace(value) != "" {
				return strings.TrimSpace(value)
			}
		}
	}
	return ""
}

// Env returns a copy of env in which the host's proxy variables, which may hold
// a password and name a proxy that the cage cannot reach, give way to the gate's.
//
// ALL_PROXY is not set, since some libraries fail on a socks5 URL without an
// optional package. Nor is NODE_USE_ENV_PROXY, which makes some versions of Node
// print a warning at each start. Such clients get through by the resolver.
func (g *Gate) Env(env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return isProxyVariable(strings.ToLower(name))
	})
	url := "http://" + ProxyAddr().String()
	const local = "localhost,.localhost,127.0.0.1,127.0.0.0/8,0.0.0.0,::1"
	return append(env,
		"HTTP_PROXY="+url, "http_proxy="+url, "HTTPS_PROXY="+url, "https_proxy="+url,
		"NO_PROXY="+local, "no_proxy="+local)
}

func isProxyVariable(name string) bool {
	for _, tool := range []string{"npm_config_", "yarn_", "pip_", "cargo_", "global_agent_", "bundle_"} {
		if rest, ok := strings.CutPrefix(name, tool); ok {
			return rest == "proxy" || rest == "noproxy" || isProxyVariable(rest)
		}
	}
	switch name {
	case "http_proxy", "https_proxy", "all_proxy", "no_proxy", "ftp_proxy", "ws_proxy", "wss_proxy",
		"socks_proxy", "socks5_proxy", "grpc_proxy", "no_grpc_proxy", "rsync_proxy":
		return true
	}
	return false
}
