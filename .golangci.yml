version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - nilnesserr
    - unconvert
  exclusions:
    rules:
      - path: internal/early/ # which sees only bare errnos
        linters: [errorlint]
  settings:
    # Imports point one way: cmd, cli, run, then the packages that know neither.
    depguard:
      rules:
        main:
          files: ["**/cmd/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/belay-sh/belay/internal/cli]
        front-end:
          files: ["**/internal/cli/**", "**/internal/serve/**", "**/internal/mcp/**", "**/internal/acp/**", "!$test"]
          deny:
            - pkg: github.com/belay-sh/belay/internal/cage
              desc: a front end reaches the cage through the supervisor
        below-the-front-end:
          files: ["**/internal/**", "!**/internal/cli/**"]
          deny:
            - pkg: github.com/belay-sh/belay/internal/cli
              desc: only cmd knows the front end
            - pkg: github.com/spf13/cobra
              desc: commands and flags belong in internal/cli
        below-the-supervisor:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/run/**", "!**/internal/serve/**", "!**/internal/mcp/**", "!**/internal/acp/**"]
          deny:
            - pkg: github.com/belay-sh/belay/internal/run
              desc: the supervisor joins these packages, which do not know it
        cage:
          files: ["**/internal/cage/**", "!$test"]
          list-mode: lax
          allow: [github.com/belay-sh/belay/internal/cage, github.com/belay-sh/belay/internal/kernel]
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: the cage stands alone
        policy:
          files: ["**/internal/policy/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-sh/belay/internal/credential$
            - github.com/belay-sh/belay/internal/egress
            - github.com/belay-sh/belay/internal/guard/rails
            - github.com/belay-sh/belay/internal/guard/shell
            - github.com/belay-sh/belay/internal/ignore
            - github.com/belay-sh/belay/internal/remote/refs
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: the policy is a value, and imports only what validates it
        egress:
          files: ["**/internal/egress/**", "!$test"]
          list-mode: lax
          allow: [github.com/belay-sh/belay/internal/egress]
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: the gate knows neither the cage nor the policy
        remote:
          files: ["**/internal/remote/**", "!$test"]
          list-mode: lax
          allow: [github.com/belay-sh/belay/internal/gitfile, github.com/belay-sh/belay/internal/kernel, github.com/belay-sh/belay/internal/remote]
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: a mirror knows neither the workspace nor the policy
        guard:
          files: ["**/internal/guard/**", "!$test"]
          list-mode: lax
          allow: [github.com/belay-sh/belay/internal/guard]
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: the guard takes a call and rules, and gives a verdict
            - pkg: os/exec
              desc: the guard never runs what it judges
        credential:
          files: ["**/internal/credential/**", "!$test"]
          list-mode: lax
          allow: [github.com/belay-sh/belay/internal/credential, github.com/belay-sh/belay/internal/egress/hosts]
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: credentials know neither the gate, the cage nor the policy
        start-up:
          files: ["**/internal/**", "!**/internal/credential/proxy/**", "!**/internal/mcp/**", "!**/internal/agenttest/**", "!$test"]
          deny:
            - pkg: net/http
              desc: it would slow the start of every command
            - pkg: crypto/tls
              desc: it would slow the start of every command
        early:
          files: ["**/internal/early/**", "!$test"]
          list-mode: strict
          allow: [syscall$]
        history:
          files: ["**/internal/history/**", "**/internal/merge/**", "**/internal/protect/**", "**/internal/tree/**", "!$test"]
          deny:
            - pkg: github.com/belay-sh/belay/internal/cage
              desc: history works without a cage
            - pkg: github.com/belay-sh/belay/internal/policy
              desc: history takes its rules as values
            - pkg: os/exec
              desc: history never runs git or any other program
        merge:
          files: ["**/internal/merge/**", "!$test"]
          deny:
            - pkg: github.com/belay-sh/belay/internal/history
              desc: merge knows trees, not steps
        tree:
          files: ["**/internal/tree/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/belay-sh/belay/internal/ignore
            - github.com/belay-sh/belay/internal/kernel
            - github.com/belay-sh/belay/internal/store
            - github.com/belay-sh/belay/internal/wire
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: a tree knows only the store beneath it
        leaves:
          files:
            - "**/internal/agent/**"
            - "**/internal/audit/**"
            - "**/internal/cache/**"
            - "**/internal/chat/**"
            - "**/internal/gitfile/**"
            - "**/internal/ignore/**"
            - "**/internal/kernel/**"
            - "**/internal/limit/**"
            - "**/internal/secret/**"
            - "**/internal/snapshot/**"
            - "**/internal/store/**"
            - "**/internal/textdiff/**"
            - "**/internal/transcript/**"
            - "**/internal/verify/**"
            - "**/internal/wire/**"
            - "!$test"
          list-mode: lax
          allow: [github.com/belay-sh/belay/internal/kernel, github.com/belay-sh/belay/internal/wire]
          deny:
            - pkg: github.com/belay-sh/belay/
              desc: this package is at the bottom of the layout

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
