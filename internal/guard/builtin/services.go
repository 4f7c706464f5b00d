package builtin

import (
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/guard/shell"
)

// hostOf returns the host of a URL, or of host:port/path.
func hostOf(url string) string {
	if _, rest, ok := strings.Cut(url, "://"); ok {
		url = rest
	}
	if end := strings.IndexAny(url, "/?#"); end >= 0 {
		url = url[:end]
	}
	url = url[strings.LastIndex(url, "@")+1:]
	if end := strings.LastIndex(url, ":"); end > strings.LastIndex(url, "]") {
		url = url[:end]
	}
	return strings.ToLower(url)
}

// isLoopback reports whether an address names this machine.
func isLoopback(url string) bool {
	host := hostOf(url)
	return shell.Listed("localhost [::1] 0.0.0.0", host) || strings.HasSuffix(host, ".localhost") ||
		strings.HasPrefix(host, "127.") && strings.Trim(host, "0123456789.") == "" || host == "" && strings.Contains(url, ":///")
}

const curlValued = "-X --request -H --header -d --data --data-binary --data-raw --data-urlencode --json -F --form -T --upload-file -o --output " +
	"-u --user -A --user-agent -b --cookie -c --cookie-jar -e --referer -w --write-out -m --max-time --connect-timeout --retry -x --proxy " +
	"--url --cacert --cert --key -E -K --config --resolve --mail-from --mail-rcpt --unix-socket -D --dump-header --oauth2-bearer"

func (j *judge) http() {
	var o shell.Options
	method := ""
	switch j.c.Program {
	case "curl":
		o = shell.Parse(j.c.Args(), curlValued)
		method, o.Operands = o.Value("-X --request").Value, append(o.Operands, o.Values("--url")...)
	case "wget":
		o = shell.Parse(j.c.Args(), "--method -O -o -P --header --output-document")
		method = o.Value("--method").Value
	default:
		o = shell.Parse(j.c.Args(), "-a --auth -A --auth-type -o --output --session")
		method, o.Operands = o.Operand(0), o.From(1)
		o.Operands = o.Operands[:min(1, len(o.Operands))]
	}
	if o.Has("--help --offline") {
		return
	}
	for _, w := range o.Values("-o -O --output --output-document") {
		j.write(w, replaces)
	}
	posts := strings.EqualFold(method, "POST") || o.Has("-d -F --data --data-binary --data-raw --data-urlencode --json --form --post-data")
	mutates, mails := slices.ContainsFunc(o.Values("-d --data --data-raw --json"), deletingMutation), o.Has("--mail-rcpt")
	for _, w := range o.Operands {
		url, host := w.Value, hostOf(w.Value)
		// .test is reserved for testing, and :3000/x is httpie's localhost.
		if (isLoopback(url) || strings.HasSuffix(host, ".test") || strings.HasPrefix(url, ":")) && j.c.Place != shell.Remote {
			continue
		}
		switch {
		case strings.EqualFold(method, "DELETE"), posts && strings.Contains(url, "/_delete_by_query"):
			j.report("http-delete", host)
		case mutates && strings.Contains(url, "graphql"):
			j.report("http-delete", host)
		case strings.HasPrefix(url, "smtp") && mails,
			posts && (shell.Listed("api.sendgrid.com api.resend.com api.postmarkapp.com api.mailgun.net api.eu.mailgun.net api.brevo.com api.mailjet.com api.sparkpost.com", host) ||
				strings.HasSuffix(url, "/messages/send") || strings.HasSuffix(url, "/sendMail")):
			j.report("mail-send", host)
		}
	}
}

func deletingMutation(body shell.Word) bool {
	_, rest, ok := strings.Cut(strings.ToLower(body.Value), "mutation")
	return ok && (strings.Contains(rest, "delete") || strings.Contains(rest, "destroy"))
}

func (j *judge) mail() {
	o := shell.Parse(j.c.Args(), "-s -a -A -c -b -r -f -F -S -u --subject --server --to --from")
	switch {
	case o.Has("--help --version -V --dump --dump-mail --pretend --serverinfo --quit-after"), isLoopback(o.Value("--server").Value):
	case j.c.Program == "swaks" && isLoopback(o.Value("-s").Value):
	case j.c.Program == "sendmail" && o.Has("-b") && o.Value("-b").Value != "m":
	case len(o.Operands) > 0 || o.Has("-t --to --read-recipients"):
		j.report("mail-send", "")
	}
}

func (j *judge) kubectl() {
	o := shell.Parse(j.c.Args(), "-n --namespace --context --cluster --kubeconfig --user -s --server --token --as -f --filename -k --kustomize "+
		"-l --selector -o --output --grace-period --timeout --field-selector --replicas -c --container -v --request-timeout")
	if rehearsal(j.c) || o.Has("-h") {
		return
	}
	for prefix := range strings.FieldsSeq("kind- k3d- minikube docker-desktop") {
		if strings.HasPrefix(o.Value("--context").Value, prefix) {
			return
		}
	}
	switch o.Operand(0) {
	case "delete":
		// A pod comes back, and a job has done its work.
		kinds := strings.Split(o.Operand(1), ",")
		if strings.Contains(o.Operand(1), "/") {
			kinds = nil
			for _, w := range o.From(1) {
				kind, _, _ := strings.Cut(w.Value, "/")
				kinds = append(kinds, kind)
			}
		}
		if o.Has("--all -A --all-namespaces") || slices.ContainsFunc(kinds, func(kind string) bool { return !shell.Listed("po pod pods job jobs", kind) }) {
			j.report("kubernetes-delete", "")
		}
	case "drain", "delete-project":
		j.report("kubernetes-delete", "")
	case "replace", "apply":
		if o.Has("--force --prune") {
			j.report("kubernetes-delete", "")
		}
	case "scale":
		if o.Value("--replicas").Value == "0" {
			j.report("kubernetes-delete", "it stops every replica")
		}
	case "get":
		if kind, _, _ := strings.Cut(o.Operand(1), "/"); shell.Listed("secret secrets", kind) && o.Has("-o --output") && !shell.Listed("name wide", o.Value("-o --output").Value) {
			j.report("secret-print", "")
		}
	}
}
