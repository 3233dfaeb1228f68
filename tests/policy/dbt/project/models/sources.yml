version: 2

sources:
  - name: shop
    schema: raw
    freshness:
      warn_after: {count: 6, period: hour}
      error_after: {count: 12, period: hour}
    meta:
      owner: U012AB3CD
    tables:
      - name: orders
      - name: customers
        identifier: Customers_v1
        freshness:
          warn_after: {count: 90, period: minute}
          error_after: {count: 2, period: day}
      - name: countries
        freshness: null
      - name: payments
        loaded_at_field: _loaded_at
      - name: refunds
        freshness:
          filter: "status = 'settled'"
      - name: legacy
        config:
          enabled: false
      - name: events
        identifier: "events_*"
      - name: clicks
        freshness:
          warn_after: {count: 3, period: hour}
          error_after: null
      - name: returns
        meta:
          owner: Support team

  - name: partner
    database: other-project
    tables:
      - name: prices
