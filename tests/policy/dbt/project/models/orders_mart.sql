{{ config(materialized="table", alias="fct_orders", schema="marts") }}
select o.*, c.country
from {{ ref("int_orders") }} as o
join {{ source("shop", "customers") }} as c on c.id = o.customer_id
