# For @modelcontextprotocol/server-filesystem. It adds nothing to your files.
# Its reads have readOnlyHint, and move_file needs only the guard.
server: filesystem
guard: true
tools:
  # Not idempotent: a resend could wipe out a later edit. With no lag, "not found" calls a person.
  # This lookup matches content and not a key, so --try reports that as a failure.
  write_file:
    timeout: 30s
    confirm_repeats: 10m # so that a retry is held too, despite the server's idempotentHint
    lookup:
      tool: read_text_file
      args: '{"path": args.path}'
      find: '[args.path].filter(p, text == args.content)'
  create_directory:
    key: [path]
    idempotent: true

  # An edit counts as made if its new lines are in the file and one of its old lines
  # has gone. One that only adds lines leaves no such proof, so there is no lag: "not
  # found" never counts, and a person decides. markdown.yaml can find those too.
  edit_file:
    timeout: 30s
    refusals:
      - text: Could not find exact match for edit
    lookup:
      tool: read_text_file
      args: '{"path": args.path}'
      find: >-
        [args.path].filter(p, args.edits.all(e,
          e.newText.split("\n").all(line, text.contains(line.trim())) &&
          e.oldText.split("\n").exists(line, !text.contains(line.trim()))))
