package policy

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestWhatNeedsTrust(t *testing.T) {
	for line, needsTrust := range map[string]bool{
		`read = ["~/secrets"]`:          true,
		`write = ["~/data"]`:            true,
		`socket = ["~/data"]`:           true,
		`exclude = ["src"]`:             true,
		`max_file_size = "1GiB"`:        true,
		`max_rebuildable_size = "1GiB"`: true,
		`max_store_size = "1GiB"`:       true,
		`max_store_size = "1TiB"`:       true,
		`keep = "60d"`:                  true,
		`keep_rebuildable = "1d"`:       true,
		`hide = ["~/secrets"]`:          false,
		`exclude = ["!a.iso"]`:          false,
		`max_file_size = "3GiB"`:        false,
		`max_rebuildable_size = "3GiB"`: false,
		`keep = "100d"`:                 false,
	} {
		f := newFixture(t)
		f.write(userPath, "keep = '90d'\nread = ['~/data']")
		without := f.load(Flags{})
		without.ProjectFile = f.path(projectPath)
		f.write(projectPath, line)
		untrusted := f.load(Flags{})
		settings := f.trust()
		trusted := f.load(Flags{})
		if (len(settings) == 1) != needsTrust || trusted.Untrusted != nil || reflect.DeepEqual(trusted, without) {
			t.Errorf("%s: Trust returns %v, and then the policy is %+v", line, settings, trusted)
		}
		want := trusted
		if needsTrust {
			want, want.Untrusted = without, settings
		}
		equal(t, line+" before trust", untrusted, want)
	}
}

func TestRestatingNeedsNoTrust(t *testing.T) {
	f := newFixture(t)
	f.write(userPath, `read = ["~/data"]`)
	f.write(projectPath, "read = ['../data']\nkeep = '30d'\nmax_store_size = '20GiB'")
	equal(t, "untrusted", f.load(Flags{}).Untrusted, nil)
}

func TestTrustFollowsContentAndWorkspace(t *testing.T) {
	const content = "write = [\n  'out',\n]\n"
	f := newFixture(t)
	trusted := func() bool { return len(f.load(Flags{}).Untrusted) == 0 }
	f.write(projectPath, content)

	settings, err := Trust(f.env, f.workspace, true)
	must(t, err)
	equal(t, "settings", settings, []Setting{{f.path(projectPath), 2, "write", "out"}})
	equal(t, "as text", settings[0].String(), f.path(projectPath)+`:2: write = "out"`)
	if _, err := os.Stat(f.env.StateDir); !errors.Is(err, os.ErrNotExist) || trusted() {
		t.Error("a dry run recorded something")
	}

	f.trust()
	f.write(projectPath, "\uFEFF"+strings.ReplaceAll(content, "\n", "\r\n"))
	equal(t, "trusted with BOM and CRLF", trusted(), true)
	f.write(projectPath, content+"read = ['~/secrets']\n")
	equal(t, "trusted after an edit", trusted(), false)
	f.trust()
	f.write(projectPath, content)
	equal(t, "trusted after going back", trusted(), false)
	f.trust()
	must(t, os.Rename(f.workspace, f.path("home/moved")))
	f.workspace = f.path("home/moved")
	equal(t, "trusted elsewhere", trusted(), false)

	records, err := filepath.Glob(f.env.StateDir + "/trust/*")
	must(t, err)
	equal(t, "records", len(records), 1)
	for path, want := range map[string]os.FileMode{f.env.StateDir: 0o700, filepath.Dir(records[0]): 0o700, records[0]: 0o600} {
		info, err := os.Stat(path)
		must(t, err)
		equal(t, "mode of "+path, info.Mode().Perm(), want)
	}
}

func TestTrustRefuses(t *testing.T) {
	f := newFixture(t)
	if _, err := Trust(f.env, f.workspace, false); !errors.Is(err, ErrNoProjectFile) {
		t.Errorf("without a file: %v", err)
	}
	for content, want := range map[string]string{"wrte = []": "belay.toml:1: unknown key", "\nwrite = ['nowhere']": `belay.toml:2: write "nowhere" does not exist`} {
		f.write(projectPath, content)
		if _, err := Trust(f.env, f.workspace, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
	if _, err := os.Stat(f.env.StateDir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a refusal left state behind: %v", err)
	}

	f.write(projectPath, "write = ['nowhere']")
	equal(t, "a skipped grant need not exist", len(f.load(Flags{}).Untrusted), 1)

	f.write(projectPath, "write = ['out']")
	f.write("home/.local/state/belay/trust", "")
	if _, err := Trust(f.env, f.workspace, false); err == nil || !strings.Contains(err.Error(), "record trust") {
		t.Errorf("with nowhere to record: %v", err)
	}
	f.refuses(Flags{}, "the record of trust cannot be read")
}
