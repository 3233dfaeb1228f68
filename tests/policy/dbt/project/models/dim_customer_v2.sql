select id, country from {{ source("shop", "customers") }}
