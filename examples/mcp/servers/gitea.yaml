# For Gitea behind @ivotoby/openapi-mcp-server, with gitea.openapi.yaml as its spec.
server: gitea
guard: true
tools:
  list-issues:
    read_only: true
  list-comments:
    read_only: true

  create-issue:
    mark: body
    mark_as: "<!-- execlayer KEY -->" # Gitea does not show a comment
    remote_id: result.number
    timeout: 1m # the server gives up on Gitea after 30s
    lookup:
      # The list comes from Gitea's database. Its search would lag.
      tool: list-issues
      args: >-
        {"owner": args.owner, "repo": args.repo, "state": "all", "type": "issues",
         "since": first_sent - duration("5m"), "limit": 50}
      # The issue may be beyond a full page, so that ends in an error: "cannot tell".
      find: >-
        size(result) < 50 || result.exists(i, i.body.contains(key))
        ? result.filter(i, i.body.contains(key))
        : dyn({})["the page is full"]
      lag: 1m
      recheck: 1h

  create-comment:
    mark: body
    mark_as: "<!-- execlayer KEY -->"
    remote_id: result.id
    timeout: 1m
    lookup:
      tool: list-comments # it has no pages
      args: '{"owner": args.owner, "repo": args.repo, "index": args.index}'
      find: result.filter(c, c.body.contains(key))
      lag: 1m
      recheck: 1h
