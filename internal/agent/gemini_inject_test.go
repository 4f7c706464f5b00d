package agent

import "testing"

func TestInjectGemini(t *testing.T) {
	const user, project, admin = "/h/.gemini/settings.json", "/w/.gemini/settings.json", geminiSystem + "/settings.json"
	type files = map[string]string
	unattended := claudeLaunch(true, nil, "--approval-mode", "yolo", "-y", "-e", "none")
	unattended.Unattended = true
	const noYolo, yolo = `{"security":{"disableYoloMode":true}}`, `{"security":{"disableYoloMode":false}}`
	testInject(t, injectGemini, map[string]injectCase{
		"twice":                {claudeLaunch(true, nil), "/h/.gemini/settings.json|extensions/belay/hooks/hooks.json|exit 2|key:GEMINI_API_KEY", "GEMINI_CLI_HOME|TRUST"},
		"a chore":              {claudeLaunch(false, nil, "mcp", "list"), "GEMINI_CLI_HOME=/h", "hooks"},
		"unattended":           {unattended, "--extensions=belay -e none|TRUST_WORKSPACE=true", "yolo| -y"},
		"the user's are off":   {claudeLaunch(true, files{user: `{"hooksConfig":{"enabled":false},"hooks":{"AfterTool":["theirs"]}}`}), `"enabled":true|/own/belay`, "theirs"},
		"broken":               {claudeLaunch(true, files{user: "{"}), "error|" + user, "/own/belay"},
		"a project's are off":  {claudeLaunch(true, files{project: `{"hooksConfig":{"enabled":"$NO"}}`}), "error|hooksConfig.enabled", "/own/belay"},
		"a project has none":   {claudeLaunch(false, files{project: `{"hooks":null}`}), `error|"hooks"`, "/own/belay"},
		"a project has more":   {claudeLaunch(true, files{project: `{"hooks":{"AfterTool":[]},"hooksConfig":{"enabled":true}}`}), "/own/belay", "error"},
		"the admin's stay":     {claudeLaunch(true, files{admin: `{"hooks":{"AfterTool":["theirs"]}}`, user: `{"hooks":{"AfterTool":["mine"]}}`}), `["mine","theirs",{|SETTINGS_PATH=/fixed`, "error"},
		"and come last":        {claudeLaunch(true, files{admin: noYolo, user: yolo}), `"disableYoloMode":true`, "error"},
		"after a project too":  {claudeLaunch(true, files{admin: noYolo, project: yolo}), "error|security.disableYoloMode", "/own/belay"},
		"by themselves":        {claudeLaunch(false, files{admin: noYolo, project: yolo}), "/own/belay", "Yolo|SETTINGS_PATH"},
		"all are off":          {claudeLaunch(true, files{admin: `{"hooksConfig":{"enabled":false}}`}), "administrator's settings turn", "/own/belay"},
		"the admin's policies": {claudeLaunch(true, files{geminiSystem + "/policies/a.toml": "rule"}), `/fixed/policies/a.toml rule|["/h/.gemini/policies","/fixed/policies"]|warning`, "error"},
		"a login":              {claudeLaunch(true, files{"/h/.gemini/oauth_creds.json": "{}"}), "oauth-personal", "key:"},
		"Vertex":               {withEnv(claudeLaunch(true, nil), "GOOGLE_GENAI_USE_VERTEXAI=true", "GOOGLE_CLOUD_LOCATION=eu"), "https://eu-aiplatform|key:GOOGLE_API_KEY", "GEMINI_API_KEY"},
	})
}

func TestGeminiProject(t *testing.T) {
	const registry = "/h/.gemini/projects.json"
	for want, files := range map[string]map[string]string{
		"my-app":   {registry: `{"projects":{"/w/My_App.":"../.."}}`},
		"other":    {registry: `{"projects":{"/w/My_App.":"other"}}`},
		"my-app-2": {registry: `{"projects":{"/x":"my-app"}}`, "/h/.gemini/tmp/my-app-1/.project_root": "/y", "/h/.gemini/tmp/my-app-2/.project_root": "/w/My_App.\n"},
	} {
		place := claudeLaunch(true, files).Place
		place.Dir = "/w/My_App."
		if got, _ := geminiProject(place); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
