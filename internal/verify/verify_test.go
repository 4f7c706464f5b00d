package verify

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func printing(stdout string, status int) RunFunc {
	return func(_ context.Context, out, _ io.Writer) (int, error) {
		_, err := io.WriteString(out, stdout)
		return status, err
	}
}

func TestVerdicts(t *testing.T) {
	huge := strings.Repeat("x", 2*maxReport)
	for _, c := range []struct {
		stdout  string
		status  int
		want    Status
		summary string
		errors  []string
	}{
		{"ok\n", 0, Pass, "status 0", nil},
		{"", 1, Fail, "status 1", nil},
		{"", 139, Fail, "status 139", nil},
		{"", 137, Unknown, "signal 9", nil},
		{"", 126, Unknown, "not runnable", nil},
		{`{"status":"pass"}`, 127, Unknown, "not found", nil},
		{`{"status":"pass","summary":"12 tests"}`, 0, Pass, "12 tests", nil},
		{`{"status":"pass"}`, 1, Unknown, "exited with status 1", nil},
		{`{"status":"unknown","summary":"no database"}`, 1, Unknown, "no database", nil},
		{"building\n" + `{"status":"fail","errors":["a",{"line":3}]}` + "\r\n", 0, Fail, `"fail"`, []string{"a", `{"line":3}`}},
		{"\ufeff{\n\"status\": \"fail\",\n\"errors\": [\n{}\n]\n}\n", 0, Fail, `"fail"`, []string{"{}"}},
		{`{"status":"fail","errors":"one"}`, 0, Fail, `"fail"`, []string{"one"}},
		{`{"status":"pass"}` + "\nFAIL\n", 1, Fail, "status 1", nil},
		{`{"status":"fail"}` + "\nok\n", 0, Pass, "status 0", nil},
		{`{"Action":"pass"}`, 0, Pass, "status 0", nil},
		{`{"status":200}`, 0, Pass, "status 0", nil},
		{`{"status":"FAILED"}`, 0, Unknown, "FAILED", nil},
		{`{"status":"FAILED"}`, 2, Fail, "status 2", nil},
		{`{"status":"fail",`, 0, Unknown, "not valid JSON", nil},
		{`{"status":"fail","summary":"` + huge + `"}`, 0, Unknown, "1 MiB", nil},
		{huge + "\n" + `{"status":"fail"}`, 0, Fail, `"fail"`, nil},
	} {
		r := Verifier{Run: printing(c.stdout, c.status)}.Verify(t.Context())
		if r.Status != c.want || !strings.Contains(r.Summary, c.summary) || !slices.Equal(r.Errors, c.errors) || len(r.Output) > maxOutput {
			t.Errorf("%.80q with status %d: got %s, %q, %q", c.stdout, c.status, r.Status, r.Summary, r.Errors)
		}
	}
}

func TestRetriesAndEscalation(t *testing.T) {
	hang := func(ctx context.Context, _, _ io.Writer) (int, error) { <-ctx.Done(); return 0, nil }
	failing := func(err error) RunFunc {
		return func(context.Context, io.Writer, io.Writer) (int, error) { return 0, err }
	}
	missing := failing(errors.New("no cage"))
	for name, c := range map[string]struct {
		runs           []RunFunc
		answer, choice Choice
		want           Status
		took           time.Duration
	}{
		"a failure stands":    {runs: []RunFunc{printing("", 1)}, want: Fail},
		"a retry passes":      {runs: []RunFunc{hang, printing("", 0)}, want: Pass, took: time.Minute + time.Second},
		"the user chooses":    {runs: []RunFunc{missing, missing, hang}, answer: RollBack, choice: RollBack, want: Unknown, took: time.Minute + 2*time.Second},
		"no answer is a stop": {runs: []RunFunc{missing, missing, missing}, choice: Stop, want: Unknown, took: 2 * time.Second},
		"an interrupt":        {runs: []RunFunc{failing(ErrInterrupted)}, answer: Continue, choice: Stop, want: Unknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			seen, start := 0, time.Now()
			r := Verifier{
				Run:     func(ctx context.Context, out, errs io.Writer) (int, error) { return c.runs[seen](ctx, out, errs) },
				Timeout: time.Minute, Retries: 2, RetryDelay: time.Second,
				Observe:  func(Result) { seen++ },
				Escalate: func(Result) Choice { return c.answer },
			}.Verify(t.Context())
			if r.Status != c.want || r.Choice != c.choice || r.Attempts != len(c.runs) || seen != len(c.runs) || time.Since(start) != c.took {
				t.Errorf("%s: got %+v after %v", name, r, time.Since(start))
			}
		})
	}
}

func FuzzJudge(f *testing.F) {
	f.Add(1, `{"status":"pass"}`)
	f.Add(0, "a\n{\n\"status\":\"fail\",\"errors\":[1]}")
	f.Fuzz(func(t *testing.T, status int, stdout string) {
		r := judge(status, stdout, false)
		if r.Status == Pass && status != 0 || r.Summary == "" || !slices.Contains([]Status{Pass, Fail, Unknown}, r.Status) {
			t.Fatalf("%+v", r)
		}
	})
}
