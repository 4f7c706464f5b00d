package verify

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
)

const (
	maxReport = 1 << 20 // of stdout, in which a JSON object is looked for
	maxOutput = 8 << 10
	maxText   = 2000 // of the summary, and of each error
	maxErrors = 50
)

// judge gives the verdict of a verifier that ended by itself. cut says that the
// start of stdout is missing.
func judge(status int, stdout string, cut bool) Result {
	byStatus := ofStatus(status)
	report, problem := findReport(strings.TrimSpace(stdout), cut)
	switch {
	case problem != "" && byStatus.Status == Pass:
		return unknown(problem)
	case report == nil, byStatus.Status == Unknown:
		return byStatus
	case report.Status == Pass && status != 0:
		report.Status, report.Summary = Unknown, fmt.Sprintf(`the verifier reported "pass", but exited with status %d`, status)
	case report.Summary == "":
		report.Summary = fmt.Sprintf("the verifier reported %q", report.Status)
	}
	return *report
}

func ofStatus(status int) Result {
	switch status {
	case 0:
		return Result{Status: Pass, Summary: "exit status 0"}
	case 126:
		return unknown("the verifier, or a program in it, is not runnable or was denied (exit status 126)")
	case 127:
		return unknown("the verifier, or a program in it, was not found (exit status 127)")
	case 128 + 1, 128 + 2, 128 + 9, 128 + 15:
		// These come from outside. A crash says something about the work, and fails.
		return unknown(fmt.Sprintf("the verifier was ended by signal %d", status-128))
	}
	return Result{Status: Fail, Summary: fmt.Sprintf("exit status %d", status)}
}

// findReport reads the JSON object with which stdout ends. It begins a line, and
// may span several. A problem is something that was meant as a report and is none.
func findReport(stdout string, cut bool) (_ *Result, problem string) {
	stdout = strings.TrimPrefix(stdout, "\ufeff")
	// An object's own lines may start with a brace, so a few starts are tried.
	const maxStarts = 64
	end, broken := len(stdout), false
	for range maxStarts {
		start := strings.LastIndex(stdout[:end], "\n{") + 1
		text := stdout[start:]
		if !strings.HasPrefix(text, "{") {
			break
		}
		var fields map[string]json.RawMessage
		if json.Unmarshal([]byte(text), &fields) == nil {
			return readReport(fields)
		}
		if end == len(stdout) {
			// A whole object with more text after it is a line of some log.
			whole := json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)) == nil
			broken = !whole && strings.Contains(text, `"status"`) && (strings.HasSuffix(text, "}") || !strings.Contains(text, "\n"))
		}
		if end = start - 1; end < 0 {
			break
		}
	}
	switch {
	case broken:
		return nil, "the verifier's report is not valid JSON"
	case cut && strings.HasSuffix(stdout, "}") && !strings.Contains(stdout, "\n{"):
		return nil, "the verifier's output ends like a JSON report, but that is over 1 MiB; print less"
	}
	return nil, ""
}

func readReport(fields map[string]json.RawMessage) (_ *Result, problem string) {
	var r Result
	if json.Unmarshal(fields["status"], &r.Status) != nil {
		return nil, ""
	}
	if r.Status != Pass && r.Status != Fail && r.Status != Unknown {
		return nil, fmt.Sprintf(`the verifier reported the status %.40q, which is not "pass", "fail" or "unknown"; if that is no verdict, send it to stderr`, r.Status)
	}
	r.Summary = asText(fields["summary"])
	var list []json.RawMessage
	if json.Unmarshal(fields["errors"], &list) != nil && fields["errors"] != nil {
		list = []json.RawMessage{fields["errors"]}
	}
	for _, item := range list[:min(len(list), maxErrors)] {
		r.Errors = append(r.Errors, asText(item))
	}
	if len(list) > maxErrors {
		r.Errors = append(r.Errors, fmt.Sprintf("and %d more", len(list)-maxErrors))
	}
	return &r, ""
}

// asText returns a string's value, and any other JSON as it was written.
func asText(raw json.RawMessage) string {
	var text string
	if json.Unmarshal(raw, &text) != nil {
		text = string(raw)
	}
	if len(text) > maxText {
		text = text[:maxText] + "…"
	}
	return strings.ToValidUTF8(text, "")
}

// A tail keeps the end of what is written to it. It is safe for concurrent use.
type tail struct {
	most int

	mu    sync.Mutex
	data  []byte
	total int64
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total += int64(len(p))
	if t.data = append(t.data, p...); len(t.data) > 2*t.most {
		t.data = append(t.data[:0], t.data[len(t.data)-t.most:]...)
	}
	return len(p), nil
}

// text returns what is kept. If that is not all, it starts at a line where it can,
// so that no half of a credential escapes whoever redacts it.
func (t *tail) text() (text string, cut bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text, cut = string(t.data[max(0, len(t.data)-t.most):]), t.total > int64(t.most)
	if _, rest, _ := strings.Cut(text, "\n"); cut && rest != "" {
		text = rest
	}
	return text, cut
}
