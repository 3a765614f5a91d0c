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
          files: ["**/ledger/**", "**/policy/**", "**/internal/machine/**", "**/internal/records/**", "**/internal/secret/**", "**/internal/engine/**", "!$test"]
          deny:
            - pkg: example.com/execlayer$
              desc: imports run one way, from the root down
        # internal/engine/engine.go lists the engine's parts from the top down.
        below-the-engine:
          files: ["**/internal/machine/**", "**/internal/records/**", "**/internal/secret/**", "**/internal/params/**", "!$test"]
          deny:
            - { pkg: example.com/execlayer/internal/engine, desc: the engine is above this }
        below-the-ways-in:
          files: ["**/internal/engine/txn/**", "**/internal/engine/driver/**", "**/internal/engine/authority/**", "**/internal/engine/journal/**", "**/internal/engine/tool/**", "**/internal/engine/scope/**", "**/internal/engine/reply/**", "**/internal/engine/process/**", "!$test"]
          deny:
            - { pkg: example.com/execlayer/internal/engine/stages, desc: it is above this part }
            - { pkg: example.com/execlayer/internal/engine/worker, desc: it is above this part }
            - { pkg: example.com/execlayer/internal/engine/operator, desc: it is above this part }
        below-the-driver:
          files: ["**/internal/engine/authority/**", "**/internal/engine/journal/**", "**/internal/engine/tool/**", "**/internal/engine/scope/**", "**/internal/engine/reply/**", "**/internal/engine/process/**", "!$test"]
          deny:
            - { pkg: example.com/execlayer/internal/engine/txn, desc: it is above this part }
            - { pkg: example.com/execlayer/internal/engine/driver, desc: it is above this part }
        no-ledger:
          files: ["**/internal/machine/**", "**/internal/engine/reply/**", "**/internal/engine/scope/**", "**/internal/engine/process/**", "!$test"]
          deny:
            - { pkg: example.com/execlayer/internal/engine/journal, desc: this package does no I/O }
            - { pkg: example.com/execlayer/internal/records, desc: this package does no I/O }
  exclusions:
    presets: [std-error-handling]
    rules:
      # Only the layer's logic is bound to the Clock.
      - linters: [forbidigo]
        path-except: ^([^/]+|internal/(engine|machine|records|secret)/.+|retry/.+|policy/.+)\.go$
      # These tests run in synctest bubbles, where real time is itself a fake clock.
      - linters: [forbidigo]
        path: ^internal/engine/worker/.+_test\.go$

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
