-- The versions of subscriptions, split at each logged change. An export holds the last amount, so the amount before
-- a change is that one times old / new, for this change and every later one.
with versions as materialized (
    select *, row_number() over () as version_id from {{ versions }}
),

changes as (
    select
        hash(_customer) as customer_key,
{% if by_subscription %}
        hash(_via) as subscription_key,
{% endif %}
        _time as changed_at,
        _row,
        {{ old | identifier }} / {{ new | identifier }} as ratio
    from ({{ log }})
    where {{ old | identifier }} >= 0 and {{ new | identifier }} > 0 and _time::date <= {{ today | literal }}
),

-- A change on the day that a row starts or stops is what made that row.
inside as materialized (
    select
        version_id,
        changed_at,
        lag(changed_at) over (partition by version_id order by changed_at, _row) as changed_before,
        product(ratio) over (partition by version_id order by changed_at desc, _row desc) as factor
    from versions
    join changes using (customer_key{{ ", subscription_key" if by_subscription }})
    where changed_at::date > known_from::date and changed_at::date < least(ended_at, known_until)::date
)

select versions.* exclude (version_id) replace (
    coalesce(changed_before, known_from) as known_from, changed_at as known_until, round(amount * factor, 6) as amount
)
from versions
join inside using (version_id)
union all
select versions.* exclude (version_id) replace (coalesce(changed_at, known_from) as known_from)
from versions
left join (select version_id, max(changed_at) as changed_at from inside group by version_id) using (version_id)
