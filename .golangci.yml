version: "2"

linters:
  enable:
    - bodyclose
    - depguard
    - errorlint
    - exhaustive
    - forbidigo
    - nilerr
    - revive
    - testifylint
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Sleep|Since|After|AfterFunc)$
          msg: logic runs on the Clock
    depguard:
      rules:
        leaves:
          files: ["**/ledger/*.go", "**/policy/*.go", "**/retry/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, example.com/execlayer/policy$, example.com/execlayer/internal/mark$]
        below-the-root:
          files: ["**/ledger/**", "**/policy/**", "**/internal/machine/**", "**/internal/records/**", "!$test"]
          deny:
            - pkg: example.com/execlayer$
              desc: imports run one way, from the root down
  exclusions:
    presets: [std-error-handling]
    rules:
      # Only the layer's logic is bound to the Clock.
      - linters: [forbidigo]
        path-except: ^([^/]+|internal/(machine|records)/.+|retry/.+|policy/.+)\.go$

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
