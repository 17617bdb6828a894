-- One row: how many ids have an email address, how many share theirs, and the address with the most.
with addresses as (
    select lower({{ email | identifier }}) as address, count(distinct _customer) as id_count
    from ({{ rows }})
    where contains({{ email | identifier }}, '@')
    group by 1
)

select
    coalesce(sum(id_count), 0),
    coalesce(sum(id_count) filter (id_count > 1), 0),
    arg_max(address, (id_count, address)),
    max(id_count)
from addresses
