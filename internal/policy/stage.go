package policy

import (
	"fmt"
	"strings"
)

func stageKey() key {
	return textKey("stage", `"agent"`, checkStage, func(p *Policy) *string { return &p.Stage })
}

func checkStage(name string) *problem {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > 64 || !strings.Contains(letters, name[:1]) || strings.Trim(name, letters+"._-") != "" {
		return &problem{"cannot name a stage", `use up to 64 letters, digits, ".", "_" and "-", starting with a letter or digit`}
	}
	return nil
}

// CheckStage returns an error unless name can be a stage's.
func CheckStage(name string) error {
	if bad := checkStage(name); bad != nil {
		return fmt.Errorf("%.80q %s; %s", name, bad.cause, bad.suggestion)
	}
	return nil
}
