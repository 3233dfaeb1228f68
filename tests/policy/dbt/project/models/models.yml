version: 2

groups:
  - name: finance
    owner:
      name: Finance team
      slack: "#finance-data"

models:
  - name: orders_mart
    meta:
      owner: S012AB3CD
    columns:
      - name: id
        data_tests:
          - not_null:
              config:
                store_failures: true
  - name: revenue
    config:
      group: finance
  - name: dim_customer
    latest_version: 2
    config:
      materialized: table
    versions:
      - v: 1
      - v: 2
