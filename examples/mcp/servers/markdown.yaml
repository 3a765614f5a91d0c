# For @modelcontextprotocol/server-filesystem on a folder of Markdown notes, in place
# of filesystem.yaml. Each edit leaves an HTML comment, so do not use it on other files.
server: notes
guard: true
tools:
  write_file:
    key: [path]
    idempotent: true

  edit_file:
    timeout: 30s
    mark: edits.newText
    mark_as: "<!-- KEY -->"
    lookup:
      tool: read_text_file
      args: '{"path": args.path}'
      find: '[args.path].filter(p, text.contains(key))'
      lag: 10s
