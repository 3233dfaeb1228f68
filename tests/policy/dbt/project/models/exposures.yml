version: 2

exposures:
  - name: weekly_revenue
    label: Weekly revenue
    type: dashboard
    url: https://example.com/dashboards/weekly-revenue
    owner:
      name: Finance team
      email: finance@example.com
    depends_on:
      - ref("revenue")
  - name: orders_export
    type: application
    owner:
      name: Support team
    depends_on:
      - source("shop", "orders")
  - name: old_dashboard
    type: dashboard
    config:
      enabled: false
    owner:
      name: Finance team
    depends_on:
      - ref("orders_mart")
