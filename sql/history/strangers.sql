-- One row: a source's exact duplicates, and its ids that the defining source does not have.
with own as not materialized (
    select * exclude (_row) from ({{ rows }})
),

customers as materialized (
    select _customer, count(*) as row_count, count(distinct hash(own)) as distinct_count from own group by _customer
),

strangers as (
    from customers anti join ({{ defining }}) using (_customer)
)

select
    coalesce(sum(row_count - distinct_count), 0)::bigint as duplicate_count,
    min(_customer) filter (row_count > distinct_count) as duplicated_customer,
    count(*) as customer_count,
    (select count(*) from strangers) as stranger_count,
    (select min(_customer) from strangers) as stranger
from customers
