//go:build linux || darwin

package portable

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/belay-sh/belay/internal/cage/cagetest"
)

// inTerminal is script, with a tmux server of the test's own at 80×24. see waits for a text.
func inTerminal(t *testing.T, text string) {
	tmux, err := exec.LookPath("tmux")
	if err != nil {
		cagetest.Unavailable(t, "tmux is not installed")
	}
	script(t, `
PATH=$PATH:$TMUX_DIR LANG=C.UTF-8; export LANG
t() { (cd ~ && tmux -u -f /dev/null -S tmux "$@"); }
trap 'set +x; t capture-pane -p; t kill-server; touch "$HOME/over"; wait' EXIT
start() { t new-session -d -x 80 -y 24 -c "$PWD" "$1; echo left; exec cat"; }
keys() { t send-keys "$@"; }
see() (set +x; n=0; until t capture-pane -p | grep -qE -- "$1"; do n=$((n+1)); test $n -lt 1200 || { echo "never saw $1"; exit 1; }; sleep 0.05; done)
`+text, "TMUX_DIR="+filepath.Dir(tmux))
}

func TestReview(t *testing.T) {
	inTerminal(t, `
belay run -- sh -c 'echo edited >src/main.c; printf "\033]2;owned\007\033[2J\n" >"$(printf "z\033[1m")"'
belay run -- rm .env
belay run -- true
belay run -- sh -c 'echo held >.envrc'
start 'belay review'
see '^> .*held: .envrc +a approves'
see '^\+held'
keys a; see 'This is a preview'; test ! -e .envrc
keys y; see 'approved .envrc'; grep held .envrc
keys Enter; see 'u undo'

keys / 'rm .env' Enter; see '^> r2 '
keys j; see '^> +2 .*1 deleted'; see '^-decoy'
keys u; see 'dry run of undo step 2'
keys n; see 'u undo'; test ! -e .env
keys u; see 'This is a preview'
keys y; see 'undid step 2'; grep decoy .env
keys Enter; see '1 deleted; undone'
keys .; see 'true +no changes'

keys g j; see '^> +1 '; see '^\+\\x1b\]2;owned\\a\\x1b\[2J'; see 'added "z\\x1b\[1m"'
test "$(t display-message -p '#{pane_title}')" != owned
t capture-pane -p -e | grep '\[32m+edited'
keys w; see 'only an agent.s tool call'
keys Enter / owned Enter; see 'file 2/2  line'
keys '[' '['; see 'src/main.c +file 1/2'
keys r; see 'belay restore 1 -- src/main.c'; see 'This is a preview'
keys y; see 'restored checkpoint 1'; grep decoy src/main.c; ls z*
keys Enter q q; see '^left'; see 'undid step 2'`)
}

func TestReviewFollowsARun(t *testing.T) {
	inTerminal(t, `
belay checkpoint first
start 'NO_COLOR=1 belay review'
see 'checkpoint first'
belay run -- sh -c 'echo live >new; belay checkpoint made; curl -s http://made-up.test/
	until test -e ~/over || test -e done; do sleep 0.05; done' &
see '; live'
see '^> .*refused: made-up.test.*a approves'
keys a; see 'This is a preview'
keys y; see 'approved the host .made-up.test. for the live run'
keys Enter g j; see '^\+live'
test -z "$(t capture-pane -p -e | grep -E '\[([0-9]+;)*3[0-8][;m]')"
touch done; wait`)
}

func TestReviewNeedsATerminal(t *testing.T) {
	script(t, `belay review 2>said && exit 1; test $? -eq 2; grep 'needs a terminal' said`)
}
