# The file of the episodes "with lookups". Each lag allows for a commit that is 90 seconds late.
server: faults
guard: true
tools:
  create_charge:
    idempotency_key: key
    service_dedupes: 24h
  create_ticket:
    mark: body
    remote_id: result.id
    lookup:
      tool: list_tickets
      args: '{"subject": args.subject}'
      find: result.items.filter(t, t.body.contains(key))
      lag: 2m
      recheck: 15m
  send_mail:
    mark: body
    remote_id: result.id
    lookup:
      tool: search_sent
      args: '{"subject": args.subject}'
      find: result.items.filter(m, m.body.contains(key))
      lag: 3m # the search is a minute behind
      recheck: 15m
  insert_rows:
    mark: body
    each: rows
    remote_id: result.id
    lookup:
      tool: query_rows
      args: '{"subject": args.subject}'
      find: result.items.filter(r, r.body.contains(key) && r.row == item)
      lag: 2m
      recheck: 15m
  set_status:
    key: [subject]
    idempotent: true
