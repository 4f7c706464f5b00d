package run

import (
	"fmt"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/verify"
)

// verdictRecord describes one attempt of a verifier for the audit log. via says what
// called for it.
func verdictRecord(command, via string, r verify.Result) audit.Record {
	record := audit.Record{Kind: audit.Verify, Verdict: audit.Warn, Via: via, Subject: command, Reason: fmt.Sprintf("%s: %s", r.Status, r.Summary)}
	switch r.Status {
	case verify.Pass:
		record.Verdict = audit.Allow
	case verify.Fail:
		record.Verdict = audit.Deny
	}
	if r.Attempts > 1 {
		record.Reason += fmt.Sprintf(" (attempt %d)", r.Attempts)
	}
	return record
}

// choiceRecord describes what was chosen for want of a verdict.
func choiceRecord(command, via string, choice verify.Choice) audit.Record {
	return audit.Record{Kind: audit.Verify, Verdict: audit.Warn, Via: via, Subject: command, Reason: "no verdict; the choice is " + string(choice), Choice: string(choice)}
}
