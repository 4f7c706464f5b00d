package secret

import (
	"slices"
	"strings"
	"testing"
)

// Built from parts, so that scanners do not take them for real ones.
var (
	githubKey = "ghp_" + strings.Repeat("aB3", 12)
	awsKey    = "AKIA" + strings.Repeat("EXAMPLE7", 2)
)

func TestInVariable(t *testing.T) {
	for want, entries := range map[bool]string{
		true: `GITHUB_TOKEN GH_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID AWS_SESSION_TOKEN OPENAI_API_KEY OPENAI_API_KEY_2
			PGPASSWORD MYSQL_PWD DB_PASS SSHPASS npm_config__authToken NPM_AUTH STRIPE_KEY SENTRY_DSN SLACK_WEBHOOK_URL
			OP_SESSION_team BW_SESSION AZURE_CLIENT_SECRET AZURE_STORAGE_CONNECTION_STRING DOCKER_AUTH_CONFIG GITLAB_PAT
			TF_VAR_db_password CARGO_REGISTRY_TOKEN GOOGLE_CREDENTIALS SECRET_KEY_BASE RAILS_MASTER_KEY my_secret
			STRIPE_KEY_LIVE TF_TOKEN_my_host BUNDLE_GEMS__EXAMPLE__COM DB=jdbc:postgresql://db/app?user=app&password=hunter2
			DB=Server=db;Uid=app;Pwd=hunter2; STORE=AccountName=a;AccountKey=/abcdef== JAVA_OPTS=-Dhttps.proxyPassword=hunter2
			HEADERS=team=a,api-key=hunter2 CHAT=https://hooks.slack.com/services/T0/B0/x INDEX=https://0123456789abcdefghij@example.com/
			DATABASE_URL=postgres://app:hunter2@db/app REDIS_URL=redis://:hunter2@cache INNOCENT=` + githubKey + " ID=" + awsKey,
		false: `PATH HOME PWD OLDPWD TERM LANG SSH_AUTH_SOCK XAUTHORITY GIT_AUTHOR_NAME GIT_ASKPASS KEYTIMEOUT XDG_SESSION_ID
			DBUS_SESSION_BUS_ADDRESS SESSION_MANAGER TOKENIZERS_PARALLELISM MAX_THINKING_TOKENS PASSWORD_STORE_DIR GIT_CONFIG_KEY_0
			PYTHON_KEYRING_BACKEND PYTHONHASHSEED TEST_SEED MONKEY COMPASS_HOME SSH_PUBLIC_KEY GITHUB_TOKEN= USE_AUTH=true
			MAKEFLAGS=--jobserver-auth=fifo:/tmp/GMfifo1 LS_COLORS=*.key=00:*.pem=00:*.gz=01 BUNDLE_BUILD__NOKOGIRI BUNDLE_MIRROR__RUBYGEMS__ORG
			JAVA_OPTS=-Djavax.net.ssl.trustStorePassword=changeit CMD=PWD=/home/me DB=db?password=${PW} SSH_PUBLIC_KEY_PROD KEYCLOAK_DEV
			REMOTE=https://a-long-organisation-name@example.com/x
			DATABASE_URL=postgres://app@db:5432/app REMOTE=ssh://git@example.com:22/x X=npm_config_target_arch_x86_64 Y=sk-learn-is-a-library`,
	} {
		for entry := range strings.FieldsSeq(entries) {
			name, value, ok := strings.Cut(entry, "=")
			if !ok {
				value = "something"
			}
			if InVariable(name, value) != want {
				t.Errorf("%s: want %v", entry, want)
			}
		}
	}
}

func TestFilter(t *testing.T) {
	env := []string{"A_TOKEN=aaa", "B_TOKEN=bbb", "AWS_SECRET=ccc", "MODE=old", "GIT_CONFIG_VALUE_0=" + githubKey, "TERM=dumb"}
	kept, withheld := Filter(env, []string{"B_TOKEN", "AWS_*", "MODE=first", "MODE=new", "UNSET"})
	if want := []string{"B_TOKEN=bbb", "AWS_SECRET=ccc", "GIT_CONFIG_VALUE_0=", "TERM=dumb", "MODE=new"}; !slices.Equal(kept, want) {
		t.Errorf("kept %q", kept)
	}
	if !slices.Equal(withheld, []string{"A_TOKEN", "GIT_CONFIG_VALUE_0"}) {
		t.Errorf("withheld %q", withheld)
	}
}

func TestRedact(t *testing.T) {
	r := NewRedactor([]string{"MY_TOKEN=Tr0ub4dor", "DB=postgres://u:correcthorse@db", "DB_PASS=test"}, []string{"ODD=q8w7e6r5t4y3", "NODE_ENV=production", "PGHOST=db.example.com", "GHOST=Zx9.q8w7e6r5t4"})
	for text, want := range map[string]string{
		"echo Tr0ub4dor tr0ub4dor.example.com":                  "echo # #.example.com",
		"psql -W correcthorse q8w7e6r5t4y3":                     "psql -W # #",
		"git clone https://me:p%40ss@example.com/x":             "git clone https://me:#@example.com/x",
		"curl -H 'Authorization: Bearer abc123def456' x":        "curl -H 'Authorization: Bearer #' x",
		"curl -H 'X-Api-Key: abcdefgh'":                         "curl -H 'X-Api-Key: #'",
		"mysql --password=swordfish; API_KEY='abcdef' x":        "mysql --password=#; API_KEY='#' x",
		"login --token abcdefg " + githubKey:                    "login --token # #",
		"curl -H 'Authorization: token abc123def456'":           "curl -H 'Authorization: token #'",
		`curl -d '{"user":"somebody","password": "swordfish"}'`: `curl -d '{"user":"somebody","password": "#"}'`,
		"db.example.com:5432 Zx9.q8w7e6r5t4":                    "db.example.com:5432 #",
		"go test; npm run production; TOKEN=$(cat file)":        "go test; npm run production; TOKEN=$(cat file)",
		"git commit -m 'auth: refresh tokens'":                  "git commit -m 'auth: refresh tokens'",
	} {
		if got := strings.ReplaceAll(r.Redact(text), Mark, "#"); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func FuzzRedact(f *testing.F) {
	f.Add("a://b:c@d --token ", " PRIVATE KEY----- Bearer \xff")
	f.Fuzz(func(t *testing.T, before, after string) {
		const key = "Tr0ub4dor"
		if got := NewRedactor([]string{"KEY=" + key}, nil).Redact(before + key + after); strings.Contains(got, key) {
			t.Fatalf("left in %q", got)
		}
	})
}
