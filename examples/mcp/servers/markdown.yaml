# For @modelcontextprotocol/server-filesystem on a folder of Markdown notes, in place
# of filesystem.yaml. Each edit leaves an HTML comment, so use it only where edits add whole lines.
server: notes
guard: true
tools:
  # Not idempotent: a resend could wipe out a later edit. With no lag, "not found" calls a person.
  write_file:
    timeout: 30s
    lookup:
      tool: read_text_file
      args: '{"path": args.path}'
      find: '[args.path].filter(p, text == args.content)'

  edit_file:
    timeout: 30s
    mark: edits.newText
    mark_as: "<!-- KEY -->"
    lookup:
      tool: read_text_file
      args: '{"path": args.path}'
      find: '[args.path].filter(p, text.contains(key))'
      lag: 10s
