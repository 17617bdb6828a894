-- One row: a source's exact duplicates, and its ids that the defining source does not have.
with own as not materialized (
    select * exclude (_row) from ({{ rows }})
),

repeated as materialized (
    select hash(own) as row_hash, count(*) - 1 as extra_count from own group by all having count(*) > 1
),

customers as materialized (
    select distinct _customer from own
),

strangers as (
    from customers anti join ({{ defining }}) using (_customer)
)

select
    (select coalesce(sum(extra_count), 0)::bigint from repeated) as duplicate_count,
    (select min(_customer) from own semi join repeated on hash(own) = row_hash) as duplicated_customer,
    (select count(*) from customers) as customer_count,
    count(*) as stranger_count,
    min(_customer) as stranger
from strangers
