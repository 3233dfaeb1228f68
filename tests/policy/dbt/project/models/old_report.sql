{{ config(materialized="table", enabled=false) }}
select * from {{ ref("orders_mart") }}
