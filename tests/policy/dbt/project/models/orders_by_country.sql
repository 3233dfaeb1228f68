{{ config(materialized="materialized_view") }}
select country, count(*) as orders from {{ ref("orders_mart") }} group by country
