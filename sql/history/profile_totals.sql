-- One row per day before $cutoff and thing counted in a source, from the rows of profile.sql for its files.
-- The sampled customers are held against those of the source that defines churn.
with counted as (
    from {{ own }} where day < $cutoff
),

joined as (
    select category, min(day) as joined_on
    from {{ defining }}
    where measure = 'customer' and day < $cutoff and hash(category) % {{ one_in }} = 0
    group by category
),

sampled as (
    select counted.*, joined_on
    from counted
    left join joined using (category)
    where measure = 'customer' and hash(category) % {{ one_in }} = 0
),

totals as (
    select measure, column_key, category, day, sum(amount) as amount
    from counted
    where measure <> 'customer'
    group by all
)

from totals
qualify measure <> 'category' or sum(amount) over (partition by measure, column_key, category)
    >= {{ rare_share }} * sum(amount) filter (measure = 'rows') over ()
union all
select
    unnest(['sampled', 'distinct', 'known', 'returning']),
    '',
    '',
    day,
    unnest([total, distinct_total, known_total, returning_total])
from (
    select
        day,
        sum(amount) as total,
        count(distinct row_hash) as distinct_total,
        sum(if(joined_on is null, 0, amount)) as known_total,
        sum(if(joined_on < day - 30, amount, 0)) as returning_total
    from sampled
    group by day
)
{% if is_undated %}
union all
select unnest(['joined', 'held']), '', '', joined_on, unnest([total, held_total])
from (
    select joined_on, count(*) as total, count_if(category in (select category from sampled))::bigint as held_total
    from joined
    group by joined_on
)
{% endif %}
