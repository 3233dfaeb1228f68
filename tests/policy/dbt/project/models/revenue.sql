{{ config(materialized="incremental", unique_key="day") }}
select day, sum(amount) as amount from {{ ref("orders_mart") }} group by day
