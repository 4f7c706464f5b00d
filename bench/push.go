//go:build linux

package main

import (
	"fmt"
	"time"
)

// push times `git push` of one commit to a repository on the same disk, where no
// network hides what belay adds.
func (b *bench) push() {
	dir, upstream := b.path("pusher"), b.path("upstream.git")
	b.exec(b.dir, "cp", "-a", b.source, dir)
	const commit = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0 commit -q"
	b.exec(dir, "sh", "-ec", `git init -q -b main; git -c core.looseCompression=1 add -Af; `+commit+` -m one; git repack -adq --window=0
		git clone -q --bare . "$0"; git remote add origin "$0"`, upstream)
	pick := picker(sources(dir))
	inside, stop := b.shell(dir, b.belay, "run", "--git-remote", "origin", "sh")
	defer stop()
	outside, stop := b.shell(dir, "sh")
	defer stop()
	first := inside("git fetch -q")
	pushing := func(shell func(string) time.Duration) func() time.Duration {
		return func() time.Duration {
			file := pick()
			b.edit(file)
			outside(fmt.Sprintf("%s -m more %q", commit, file))
			return shell("git push -q origin HEAD:topic")
		}
	}
	ours, direct := alternate(20, pushing(inside), pushing(outside))
	const target = 100 * time.Millisecond
	row("Push of one commit with --git-remote", duration(ours), "direct "+duration(direct), "+"+duration(ours-direct), "under +"+duration(target), ours-direct < target)
	row("First use of that remote", duration(first), "", "", "", true)
}
