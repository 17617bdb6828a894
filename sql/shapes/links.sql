-- One row per user, device or subscription, and time from which it belongs to other customers than before.
with links as (
    select
        {{ key }} as key,
        {{ "greatest(" ~ times | join(", ") ~ ")" if times else "null::timestamp" }} as since,
        list(distinct _customer order by _customer) as customers
    from ({{ rows }})
    where {{ key }} is not null
    group by all
)

select *, if(lag(since) over by_key is null, '-infinity', since)::timestamp as applies_from
from links
window by_key as (partition by key order by since)
qualify customers is distinct from lag(customers) over by_key
