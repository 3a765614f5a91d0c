# Amounts are in cents.
rules:
  - name: billing-team
    effects: [billing]
    roles: [billing]
    level: execute

  - name: billing
    effects: [billing]
    level: draft

  - name: large-refund
    tools: [create_refund]
    when: args.cents > 10000
    level: require_approval
    reason: Refunds over 100.00 need a manager.
    approvers: [manager]
    limits: &daily
      - name: refunds
        by: actor.id
        amount: args.cents
        max: 200_000
        per: 24h

  - name: refund
    tools: [create_refund]
    level: execute
    limits: *daily

  - name: everything-else
    level: read
