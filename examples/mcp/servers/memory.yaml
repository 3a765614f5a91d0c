# For @modelcontextprotocol/server-memory. Its reads have readOnlyHint.
# The graph holds each entity, relation and observation once, so no mark is needed.
server: memory
guard: true
tools:
  create_entities:
    each: entities
    refusals:
      - text: Input validation error
    lookup:
      tool: open_nodes
      args: '{"names": args.entities.map(e, e.name)}'
      find: result.entities.filter(e, e.name == item.name)
      lag: 10s

  create_relations:
    each: relations
    refusals:
      - text: Input validation error
    lookup:
      tool: read_graph
      find: result.relations.filter(r, r.from == item.from && r.to == item.to && r.relationType == item.relationType)
      lag: 10s

  add_observations:
    lookup:
      tool: open_nodes
      args: '{"names": args.observations.map(o, o.entityName)}'
      find: >-
        [args].filter(a, a.observations.all(o,
          result.entities.exists(e, e.name == o.entityName && o.contents.all(c, c in e.observations))))
      lag: 10s

  delete_entities:
    key: [entityNames]
    idempotent: true
  delete_relations:
    key: [relations]
    idempotent: true
  delete_observations:
    key: [deletions]
    idempotent: true
