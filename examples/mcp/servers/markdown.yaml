# For @modelcontextprotocol/server-filesystem on a folder of Markdown notes, in place
# of filesystem.yaml. Each edit leaves an HTML comment, so use it only where edits add whole lines of prose.
server: notes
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

  # No lag here either: a later write can remove the mark, so "not found" proves nothing.
  edit_file:
    timeout: 30s
    refusals:
      - text: Could not find exact match for edit
    mark: edits.newText
    mark_as: "<!-- KEY -->"
    lookup:
      tool: read_text_file
      args: '{"path": args.path}'
      find: '[args.path].filter(p, text.contains(key))'
