server: tickets
guard: true
tools:
  create_ticket:
    mark: body # the proxy adds a key to this argument, and then looks for that key
    lookup:
      tool: list_tickets
      find: result.tickets.filter(t, t.body.contains(key))
      lag: 1m
